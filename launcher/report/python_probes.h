// The probes that run in Python, with Tutti's version as their argument. They answer as children.h describes.
// Neither imports torch, which takes seconds, or tutti.torch, which would compile.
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
import glob, re, runpy, shlex, shutil, sysconfig

if not folder_of("torch"):
    end("absent", "No PyTorch. Install torch with pip.")
torch = runpy.run_path(folder_of("torch") + "/version.py")
version = torch["__version__"]
toolkits = [f" for {name.upper()} {torch[name]}" for name in ("cuda", "hip") if torch.get(name)]
answer("version PyTorch", version + "".join(toolkits))
builder = f"{folder_of('tutti')}/torch/_build.py"
if not os.path.exists(builder):
    end("absent", "It comes with the Python package.")
with open(builder) as file:
    oldest = re.search(r"OLDEST_TORCH = \((\d+), (\d+)\)", file.read()).groups()
if [int(number) for number in re.findall(r"\d+", version)[:2]] < [int(number) for number in oldest]:
    end("FAIL", f"It needs PyTorch {'.'.join(oldest)}, not {version}. Upgrade torch.")

cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
cache = os.environ.get("TORCH_EXTENSIONS_DIR") or cache + "/torch_extensions"
if glob.glob(glob.escape(f"{cache}/tutti/torch-{version}-") + "*" + sysconfig.get_config_var("EXT_SUFFIX")):
    end("OKAY", f"Compiled for this PyTorch, in {cache}/tutti")
compiler = (shlex.split(os.environ.get("CXX", "")) or ["c++"])[0]
if not shutil.which(compiler):
    end("FAIL", f"Its first import compiles, but {compiler} is missing. Install g++, or name a compiler in CXX.")
if not os.path.exists(sysconfig.get_path("include") + "/Python.h"):
    end("FAIL", "Its first import compiles, but Python.h is missing. Install python3-dev.")
end("OKAY", "Will be compiled at its first import, or by `python -m tutti.torch`")
)py";

}  // namespace tutti::report
