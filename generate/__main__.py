import shutil

from generate import files, manifests
from generate.output import ROOT


def write(texts):
    for name, text in texts.items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(text)


write(files.texts())
helm = shutil.which("helm", path=ROOT / ".tools/bin") or shutil.which("helm")
if helm is None:
    raise SystemExit(
        "deploy/kubernetes was left as it is, because helm is missing; run: make tools"
    )
write(manifests.files(helm))
