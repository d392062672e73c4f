# Run as a script by every build: cmake -DSOURCE=<project> -DOUTPUT=<file.cpp> -P revision.cmake
# Writes the git hash and branch, and leaves the file untouched where they have not changed.
cmake_minimum_required(VERSION 3.22)

function(ask_git variable)
  set(answer "")
  # A copy that lies inside another project's checkout must not take that one's revision.
  if(EXISTS ${SOURCE}/.git)
    execute_process(COMMAND git rev-parse ${ARGN} HEAD WORKING_DIRECTORY ${SOURCE}
      OUTPUT_VARIABLE answer RESULT_VARIABLE status OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  if(answer STREQUAL "" OR NOT status EQUAL 0)
    set(answer unknown)
  elseif(answer STREQUAL "HEAD")
    set(answer detached)
  endif()
  string(REPLACE "\"" "\\\"" answer "${answer}")
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

ask_git(hash --short=12)
ask_git(branch --abbrev-ref)
file(CONFIGURE OUTPUT ${OUTPUT} @ONLY CONTENT [[
namespace tutti::report {
extern const char* const git_hash = "@hash@";
extern const char* const git_branch = "@branch@";
}
]])
