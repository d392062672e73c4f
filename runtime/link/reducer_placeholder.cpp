#include "link/reducer_link.h"

namespace tutti {

int count_reducers(const std::string&) { fail(TUTTI_ERROR_SETTING, "This build has no client for reducers."); }

std::unique_ptr<ReductionLink> make_reducer_link(const ReducerAccess&) { return nullptr; }

}  // namespace tutti
