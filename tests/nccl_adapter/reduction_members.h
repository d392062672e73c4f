// The members of one reduction, all driven through net.h by the test's thread. So a call that blocked would hang.
#pragma once

#include <deque>

#include "strict_plugin.h"

namespace tutti::net_test {

struct Member {
  explicit Member(const StrictPlugin& plugin) : endpoint(plugin.settings()) {}
  ~Member() { leave(); }

  void prepare() {
    size_t bytes = 0;
    done(net->reduction->prepare(endpoint.get(), 0, &reducer, handle.data(), &bytes));
    handle.resize(bytes);
  }

  bool start(const void* in, tutti_net_memory_t* in_memory, void* out, tutti_net_memory_t* out_memory, size_t count,
             int32_t type, int32_t op) {
    tutti_net_request_t* request = nullptr;
    if (!done(net->reduction->all_reduce(reducer, in, in_memory, out, out_memory, count, type, op, &request))) {
      return false;
    }
    if (request != nullptr) requests.push_back(request);
    return true;
  }

  // The newest first, since any order is allowed.
  bool has_finished() {
    while (!requests.empty() && done(net->reduction->test(reducer, requests.back()))) requests.pop_back();
    return requests.empty();
  }

  void leave() {
    if (reducer != nullptr) repeat_until("leave", [&] { return net->reduction->leave(reducer) != TUTTI_NET_AGAIN; });
    reducer = nullptr;
  }

  Endpoint endpoint;
  Handle handle = Handle(TUTTI_NET_MAX_HANDLE_BYTES);
  tutti_net_reducer_t* reducer = nullptr;
  std::vector<tutti_net_request_t*> requests;
};

struct Members : std::deque<Member> {
  Members(const StrictPlugin& plugin, int count) {
    while (count-- > 0) emplace_back(plugin).prepare();
  }

  bool join(int rank) {
    std::vector<const void*> handles;
    for (const Member& member : *this) handles.push_back(member.handle.data());
    return done(net->reduction->join(at(rank).reducer, handles.data(), rank, static_cast<int>(size())));
  }

  void join() {
    std::vector<bool> joined(size());
    until_all("join", [&](int rank) -> bool { return joined[rank] = joined[rank] || join(rank); });
  }

  void finish() {
    until_all("all_reduce", [&](int rank) { return at(rank).has_finished(); });
  }

  void until_all(const char* goal, const std::function<bool(int rank)>& step) const {
    repeat_until(goal, [&] {
      bool all = true;
      for (size_t rank = 0; rank < size(); ++rank) all &= step(static_cast<int>(rank));
      return all;
    });
  }
};

}  // namespace tutti::net_test
