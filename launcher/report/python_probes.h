// The probes that run in Python, with Tutti's version as their argument. They answer as children.h describes.
#pragma once

namespace tutti::report {

inline constexpr const char* python_prelude = R"py(
import sys
sys.path = [folder for folder in sys.path if folder]
import importlib.util, os

def answer(key, value):
    os.write(3, f"{key}={' '.join(str(value).split())}\n".encode(errors="replace"))

def end(status, detail):
    answer("status", status)
    answer("detail", detail)
    answer("done", "")
    os._exit(0)

def folder_of(package):
    spec = importlib.util.find_spec(package)
    return os.path.dirname(spec.origin) if spec and spec.origin else None
)py";

inline constexpr const char* package_probe = R"py(
answer("version Python", sys.version.split()[0])
if not folder_of("tutti"):
    end("absent", f"Not in {sys.executable}. Install tutti-ccl with pip, or give --python.")
try:
    import tutti
    version = tutti.__version__
except Exception as error:
    end("FAIL", f"`import tutti` fails: {error}. Install tutti-ccl again with {sys.executable} -m pip.")
if version != sys.argv[1]:
    end("WARNING", f"It has version {version}, and this command {sys.argv[1]}. Run `{sys.executable} -m tutti report`.")
end("OKAY", folder_of("tutti"))
)py";

inline constexpr const char* torch_probe = R"py(
import runpy

if not folder_of("torch"):
    end("absent", "No PyTorch. Install torch with pip.")
torch = runpy.run_path(folder_of("torch") + "/version.py")
version = torch["__version__"]
toolkits = [f" for {name.upper()} {torch[name]}" for name in ("cuda", "hip") if torch.get(name)]
answer("version PyTorch", version + "".join(toolkits))
if not folder_of("tutti"):
    end("absent", "It comes with the Python package.")
answer("if late", "Unchecked, since `import tutti.torch` took too long. Raise --timeout.")
try:
    import tutti.torch
except Exception as error:
    end("FAIL", f"`import tutti.torch` fails: {error}")
end("OKAY", f"Loads into PyTorch {version}")
)py";

}  // namespace tutti::report
