"""TLS and passwords, from a web config file in the format of Prometheus's exporter-toolkit."""

from __future__ import annotations

import contextlib
import os
import re
import ssl
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

from exporter.config import ConfigError, files, values
from exporter.logs import log
from exporter.sources import ErrorCounts, Feed, Source, SourceError

_SECTIONS = ("tls_server_config", "http_server_config", "basic_auth_users")
_PEM_KEYS = ("cert", "key", "client_ca")
_TLS_KEYS = (
    *_PEM_KEYS,
    *(f"{key}_file" for key in _PEM_KEYS),
    "client_auth_type",
    "client_allowed_sans",
    "min_version",
    "max_version",
)
_UNSUPPORTED = ("rate_limit", "cipher_suites", "prefer_server_cipher_suites", "curve_preferences")
_HEADERS = (
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
)
_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
_CLIENT_AUTH = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
_WAIT_SECONDS = 0.25
_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|[12]\d|3[01])\$[./A-Za-z0-9]{53}")


@dataclass(frozen=True)
class Security:
    tls: ssl.SSLContext | None = None
    allowed_sans: frozenset[str] = frozenset()
    users: dict[str, bytes] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)

    def drops_protection_of(self, other: Security) -> str | None:
        for name, before, after in zip(
            ("TLS", "client certificates", "client_allowed_sans", "basic_auth_users"),
            other._protections(),
            self._protections(),
            strict=True,
        ):
            if before and not after:
                return name
        return None

    def _protections(self) -> tuple[object, ...]:
        needs_certificate = self.tls and self.tls.verify_mode == ssl.CERT_REQUIRED
        return self.tls, needs_certificate, self.allowed_sans, self.users


def load(path: str, watched: list[str] | None = None) -> Security:
    """Read the file. The certificate files that it names are added to `watched`."""
    try:
        top = _section(files.read_yaml(path), "the top level", _SECTIONS)
        http = _section(top.get("http_server_config"), "http_server_config", ("http2", "headers"))
        if "http2" in http and values.boolean(_text(http, "http2")):
            raise ConfigError("http2 is not supported; remove it, or set it to false")
        headers = _section(http.get("headers"), "headers", _HEADERS)
        tls = _section(top.get("tls_server_config"), "tls_server_config", _TLS_KEYS)
        sans = files.raw_value(tls["client_allowed_sans"]) if "client_allowed_sans" in tls else None
        uses_tls = "tls_server_config" in top
        return Security(
            _tls(tls, os.path.dirname(path), [] if watched is None else watched)
            if uses_tls
            else None,
            frozenset(values.words(sans or [])),
            _users(top),
            {name: values.text(_text(headers, name)) for name in headers},
        )
    except ConfigError as error:
        raise ConfigError(
            str(error) if str(error).startswith(path) else f"{path}: {error}"
        ) from None


def _section(
    node: yaml.Node | None, name: str, keys: tuple[str, ...] | None
) -> dict[str, yaml.Node]:
    section = {}
    for key, value, line in files.entries(node, name):
        if key in section:
            raise ConfigError(f"line {line}: {values.shown(key)} is set twice")
        if keys is not None and key in _UNSUPPORTED:
            raise ConfigError(f"line {line}: {key} is not supported; remove it")
        if keys is not None and key not in keys:
            guess = values.nearest(key, keys)
            hint = f"did you mean {guess}?" if guess else f"expected one of {', '.join(keys)}"
            raise ConfigError(f"line {line}: unknown key {values.shown(key)} in {name}; {hint}")
        section[key] = value
    return section


def _text(section: dict[str, yaml.Node], key: str) -> str:
    node = section.get(key)
    if node is None or files.is_null(node):
        return ""
    if not isinstance(node, yaml.ScalarNode):
        raise ConfigError(f"{values.shown(key)}: expected one value")
    return str(node.value)


def _users(top: dict[str, yaml.Node]) -> dict[str, bytes]:
    users = _section(top.get("basic_auth_users"), "basic_auth_users", None)
    if "basic_auth_users" in top and not users:
        raise ConfigError("basic_auth_users names no user; add one, or remove the key")
    for name in users:
        if not _BCRYPT.fullmatch(_text(users, name)):
            raise ConfigError(f"the password of {values.shown(name)} is not a bcrypt hash")
    return {name: _text(users, name).encode() for name in users}


def _choose(
    tls: dict[str, yaml.Node], key: str, options: dict[str, values.T], default: str
) -> values.T:
    value = _text(tls, key) or default
    if value not in options:
        raise ConfigError(
            f"{key}: {values.shown(value)} is not supported; use {', '.join(options)}"
        )
    return options[value]


def _tls(tls: dict[str, yaml.Node], folder: str, watched: list[str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = _choose(tls, "min_version", _VERSIONS, "TLS12")
    context.maximum_version = _choose(tls, "max_version", _VERSIONS, "TLS13")
    context.verify_mode = _choose(tls, "client_auth_type", _CLIENT_AUTH, "NoClientCert")
    if context.minimum_version > context.maximum_version:
        raise ConfigError("min_version is above max_version")
    with contextlib.ExitStack() as stack:
        cert, key, ca = (
            stack.enter_context(_pem(tls, name, folder, watched)) for name in _PEM_KEYS
        )
        verifies = context.verify_mode != ssl.CERT_NONE
        if not cert or not key:
            raise ConfigError("tls_server_config needs cert_file and key_file")
        if verifies and not ca:
            raise ConfigError("client_auth_type needs client_ca_file")
        if not verifies and (ca or "client_allowed_sans" in tls):
            raise ConfigError("clients would go unchecked; set client_auth_type")
        try:
            context.load_cert_chain(cert, key, password="")  # never ask the terminal for one
            if ca:
                context.load_verify_locations(ca)
        except OSError as error:
            raise ConfigError(f"cannot use the certificate, key or client CA: {error}") from None
    return context


@contextlib.contextmanager
def _pem(
    tls: dict[str, yaml.Node], name: str, folder: str, watched: list[str]
) -> Iterator[str | None]:
    """Give a path for a PEM value, whether it is in a file or inline."""
    inline, file_name = _text(tls, name), _text(tls, f"{name}_file")
    if inline and file_name:
        raise ConfigError(f"set {name} or {name}_file, not both")
    if inline:
        with open(os.memfd_create(name), "w") as memory:
            memory.write(inline)
            memory.flush()
            yield f"/proc/self/fd/{memory.fileno()}"
    elif file_name:
        path = os.path.join(folder, values.text(file_name))
        watched.append(path)
        if not os.access(path, os.R_OK):
            raise ConfigError(f"{name}_file: cannot read {path}")
        yield path
    else:
        yield None


class WebConfig:
    """Follows the file and its certificates. After a bad change the last good settings hold."""

    def __init__(self, path: str | None, errors: ErrorCounts | None = None) -> None:
        self._path = path
        self._watched = [path] if path else []
        self._stamps: list[object] = []
        self._refusal: SourceError | None = None
        self.security = load(path, self._watched) if path else Security()
        source = Source("web_config", "keeping the previous web config", errors or ErrorCounts())
        self.feed = Feed(source, self._follow)

    def current(self) -> Security:
        """Look for a change, but wait only a moment for the files."""
        if self._path:
            self.feed.refresh(_WAIT_SECONDS)
        return self.security

    def _follow(self) -> None:
        stamps = [_stamp(path) for path in self._watched]
        if self._path and stamps != self._stamps:
            self._reload(self._path, quietly=not self._stamps)
            self._stamps = stamps
        if self._refusal:
            raise self._refusal.with_traceback(None)

    def _reload(self, path: str, quietly: bool) -> None:
        self._watched = [path]
        try:
            security = load(path, self._watched)
            # An empty or half-written file is valid, and would open the server to everyone.
            if dropped := security.drops_protection_of(self.security):
                raise ConfigError(f"{path}: turning off {dropped} needs a restart")
        except ConfigError as error:
            self._refusal = SourceError("failed", str(error))
            return
        self.security, self._refusal = security, None
        if not quietly:
            log.info("reloaded the web config")


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
