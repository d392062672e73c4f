// One translation unit: each of these files would spend most of its build and lint time on the same standard headers.
#include "children.cpp"
#include "compare.cpp"
#include "facts.cpp"
#include "job.cpp"
#include "launch.cpp"
#include "links.cpp"
#include "probes.cpp"
#include "report.cpp"
#include "survey.cpp"
#include "text.cpp"
#include "versions.cpp"

// The runtime's own code for loading a plugin and reading the CPU quota, which libtutti.so hides.
#include "link/net_plugin.cpp"
#include "topology/cpus.cpp"
