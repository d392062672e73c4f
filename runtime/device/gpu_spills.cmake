# Fails if the kernels spill registers to memory on an AMD GPU. It reads the assembly that hipcc -save-temps leaves in
# the current folder, since the compiler has no such warning, and its own count leaves the routines out and
# takes in moves to the accumulation registers.
# Usage: cmake -DARCHITECTURES=gfx90a,gfx942 -P gpu_spills.cmake
cmake_minimum_required(VERSION 3.22)

string(REPLACE , ";" architectures "${ARCHITECTURES}")
foreach(architecture IN LISTS architectures)
  file(STRINGS kernels-hip-amdgcn-amd-amdhsa-${architecture}.s lines
    REGEX "^_Z.*:|^\\.LBB|s_cbranch|Folded Spill")
  set(has_entry FALSE)
  foreach(line IN LISTS lines)
    if(line MATCHES "^(_Z[A-Za-z0-9_]*):")
      # Before its first branch, a routine saves registers for its caller.
      set(function ${CMAKE_MATCH_1})
      set(is_in_prologue TRUE)
      if(function MATCHES enter_kernel)
        set(is_in_prologue FALSE)
        set(has_entry TRUE)
      endif()
    elseif(line MATCHES "^\\.LBB|s_cbranch")
      set(is_in_prologue FALSE)
    elseif(line MATCHES "Folded Spill" AND NOT is_in_prologue)
      message(FATAL_ERROR "Registers are spilled to memory in ${function} on ${architecture}.")
    endif()
  endforeach()
  if(NOT has_entry)
    message(FATAL_ERROR "The assembly for ${architecture} has no entry point, so its format must have changed.")
  endif()
endforeach()
