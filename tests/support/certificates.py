"""Certificates and web config files."""

import base64
import ssl

import bcrypt
import trustme
import yaml

from tests.support.host import write


def hashed(password, cost=4):
    return bcrypt.hashpw(password.encode(), bcrypt.gensalt(cost)).decode()


def basic(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


class Authority:
    """Writes `<name>.crt` and `<name>.key` files into a folder, beside its own `ca.crt`."""

    def __init__(self, folder):
        self.folder, self.ca = folder, trustme.CA()
        write(folder / "ca.crt", self.ca.cert_pem.bytes())

    def issue(self, name, *sans):
        leaf = self.ca.issue_cert(*sans)
        write(self.folder / f"{name}.key", leaf.private_key_pem.bytes())
        write(self.folder / f"{name}.crt", leaf.cert_chain_pems[0].bytes())
        return {"cert_file": f"{name}.crt", "key_file": f"{name}.key"}

    def client(self, name=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.ca.configure_trust(context)
        if name:
            context.load_cert_chain(self.folder / f"{name}.crt", self.folder / f"{name}.key")
        return context


def serve_with(host, web_config, name="web.yaml", **config):
    path = host.root / name
    write(path, yaml.safe_dump(web_config))
    daemon = host.serve(f"--web.config.file={path}", ready=False, **config)
    return daemon, path
