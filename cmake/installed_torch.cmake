# Gives the include folder of the PyTorch that Python_EXECUTABLE has, or nothing. PyTorch is not imported.
function(tutti_find_installed_torch out)
  set(script [[
import importlib.util, os, sys
package = importlib.util.find_spec("torch").submodule_search_locations[0]
# conda-forge keeps the headers with those of the whole environment.
prefixes = [package, os.path.join(package, "../../../..")]
folders = [os.path.realpath(prefix + "/include") for prefix in prefixes]
print(next(folder for folder in folders if os.path.exists(folder + "/torch/csrc/distributed/c10d/Backend.hpp")))
]])
  # pip's build isolation hides the target environment through PYTHONPATH, which -E ignores.
  foreach(flag "" -E)
    execute_process(COMMAND ${Python_EXECUTABLE} ${flag} -c "${script}"
      OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    if(folder)
      break()
    endif()
  endforeach()
  set(${out} ${folder} PARENT_SCOPE)
endfunction()
