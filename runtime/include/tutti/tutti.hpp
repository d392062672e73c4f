// Tutti's C++20 API: owners for the handles of tutti.h, buffers that know their size and type, and exceptions.
//
// The rules for threads, call order and in-place calls are those of tutti.h. A failure throws tutti::Error.
// Destructors cannot report one, so wait for a stream before it goes. Declare a Session or Context before the groups,
// streams and memory that belong to it, so that it outlives them.
#ifndef TUTTI_TUTTI_HPP
#define TUTTI_TUTTI_HPP

#include <tutti/tutti.h>

#include <cstddef>
#include <exception>
#include <initializer_list>
#include <iterator>
#include <limits>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

namespace tutti {
// The library's own classes are in namespace tutti too; this keeps the two sets of symbols apart.
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(tutti_result_t code, const std::string& message) : std::runtime_error(message), code_(code) {}
  tutti_result_t code() const noexcept { return code_; }

 private:
  tutti_result_t code_;
};

// Throws where a C call has failed.
inline void check(tutti_result_t result) {
  if (result != TUTTI_SUCCESS) throw Error(result, tutti_last_error());
}

// ---- Types and buffers ----

// Specialise it for a float16, bfloat16 or float8 class. A type without a value is no element.
template <class T>
inline constexpr tutti_type_t type_of = [] {
  if (std::is_same_v<T, float>) return +TUTTI_FLOAT32;
  if (std::is_same_v<T, double>) return +TUTTI_FLOAT64;
  if (std::is_same_v<T, long double>) return +TUTTI_LONG_DOUBLE;
  if (std::is_same_v<T, std::byte>) return +TUTTI_UINT8;
  if (!std::is_integral_v<T> || std::is_same_v<T, bool>) return +TUTTI_TYPE_COUNT;
  // Plain char is signed on some hosts only, and ranks must agree.
  const bool is_signed = std::is_signed_v<T> && !std::is_same_v<T, char>;
  switch (sizeof(T)) {
    case 1:
      return is_signed ? +TUTTI_INT8 : +TUTTI_UINT8;
    case 2:
      return is_signed ? +TUTTI_INT16 : +TUTTI_UINT16;
    case 4:
      return is_signed ? +TUTTI_INT32 : +TUTTI_UINT32;
    case 8:
      return is_signed ? +TUTTI_INT64 : +TUTTI_UINT64;
    default:
      return +TUTTI_TYPE_COUNT;
  }
}();

template <class T>
concept Element = (type_of<std::remove_const_t<T>> != TUTTI_TYPE_COUNT);

// Borrowed elements in host or GPU memory, from a span, a contiguous container that is no temporary, or a pointer.
template <class Void>
struct BasicBuffer {
  BasicBuffer() = default;
  BasicBuffer(Void* first, size_t elements, tutti_type_t element_type)
      : data(first), count(elements), type(element_type) {}

  template <Element T, size_t Extent>
  BasicBuffer(std::span<T, Extent> span) requires std::is_convertible_v<T*, Void*>
      : BasicBuffer(span.data(), span.size(), type_of<std::remove_const_t<T>>) {}

  template <class Container, Element T = std::remove_pointer_t<decltype(std::data(std::declval<Container&>()))>>
  BasicBuffer(Container& container) requires std::is_convertible_v<T*, Void*>
      : BasicBuffer(std::span<T>(std::data(container), std::size(container))) {}

  template <class Other>
  BasicBuffer(const BasicBuffer<Other>& other) requires std::is_convertible_v<Other*, Void*>
      : BasicBuffer(other.data, other.count, other.type) {}

  Void* data = nullptr;
  size_t count = 0;
  tutti_type_t type = TUTTI_UINT8;
};
using Input = BasicBuffer<const void>;
using Output = BasicBuffer<void>;

// Where each rank's block lies in a buffer, in elements. Empty offsets pack the blocks in rank order.
struct Blocks {
  std::span<const size_t> counts;
  std::span<const size_t> offsets = {};
};

inline tutti_transfer_t send_to(int peer, Input in) {
  return {TUTTI_SEND, const_cast<void*>(in.data), in.count, in.type, peer};
}
inline tutti_transfer_t recv_from(int peer, Output out) { return {TUTTI_RECV, out.data, out.count, out.type, peer}; }

namespace detail {

// A move-only handle. The zero value owns nothing.
template <class Handle, tutti_result_t (*destroy)(Handle)>
class Owner {
 public:
  Owner() = default;
  explicit Owner(Handle handle) : handle_(handle) {}
  Owner(Owner&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Owner& operator=(Owner&& other) noexcept {
    if (this != &other) {
      const Owner old(std::exchange(handle_, std::exchange(other.handle_, {})));
    }
    return *this;
  }
  ~Owner() {
    if (handle_) destroy(handle_);
  }
  Handle get() const noexcept { return handle_; }

 private:
  Handle handle_{};
};

[[noreturn]] inline void refuse(const char* call, const std::string& why) {
  throw Error(TUTTI_ERROR_ARGUMENT, call + (": " + why));
}

// The size and type checks of one call, which the C API cannot make.
class Arguments {
 public:
  Arguments(const char* call, Input in, Input out) : call_(call), in_(in), out_(out) {
    if (in.type == out.type) return;
    refuse(call_, "in holds " + name(in.type) + ", but out holds " + name(out.type) + ". Give both one type.");
  }

  // One buffer holds the other `times` times.
  void in_holds(int times) const { holds("in", in_.count, times, out_.count); }
  void out_holds(int times) const { holds("out", out_.count, times, in_.count); }

  // One buffer holds every block, and the other is this rank's block.
  void in_holds(Blocks blocks, int rank, int size) const {
    contains("in", in_, size, blocks);
    holds("out", out_.count, 1, blocks.counts[static_cast<size_t>(rank)]);
  }
  void out_holds(Blocks blocks, int rank, int size) const {
    contains("out", out_, size, blocks);
    holds("in", in_.count, 1, blocks.counts[static_cast<size_t>(rank)]);
  }
  void both_hold(Blocks in_blocks, Blocks out_blocks, int size) const {
    contains("in", in_, size, in_blocks);
    contains("out", out_, size, out_blocks);
  }

 private:
  void holds(const char* buffer_name, size_t count, int times, size_t block_count) const {
    const auto blocks = static_cast<size_t>(times);
    if (count % blocks == 0 && count / blocks == block_count) return;
    refuse(call_, std::string(buffer_name) + " has " + std::to_string(count) + " elements, but needs " +
                      (times == 1 ? "" : std::to_string(times) + " ranks x ") + std::to_string(block_count) + ".");
  }

  void contains(const char* whole_name, Input whole, int ranks, Blocks blocks) const {
    const auto size = static_cast<size_t>(ranks);
    if (blocks.counts.size() != size || (!blocks.offsets.empty() && blocks.offsets.size() != size)) {
      refuse(call_, std::to_string(blocks.counts.size()) + " counts and " + std::to_string(blocks.offsets.size()) +
                        " offsets were given for " + std::to_string(size) + " ranks. Give one for each rank.");
    }
    for (size_t rank = 0, packed = 0; rank < size; packed += blocks.counts[rank++]) {
      const size_t offset = blocks.offsets.empty() ? packed : blocks.offsets[rank];
      const size_t count = blocks.counts[rank];
      if (count == 0 || (offset <= whole.count && count <= whole.count - offset)) continue;
      refuse(call_, "rank " + std::to_string(rank) + "'s block of " + std::to_string(count) + " elements at " +
                        std::to_string(offset) + " ends outside " + whole_name + ", which has " +
                        std::to_string(whole.count) + ".");
    }
  }

  static std::string name(tutti_type_t type) {
    const char* known = tutti_type_name(type);
    return known ? known : "the unknown type " + std::to_string(type);
  }

  const char* call_;
  Input in_;
  Input out_;
};

inline const size_t* offsets_of(Blocks blocks) { return blocks.offsets.empty() ? nullptr : blocks.offsets.data(); }

}  // namespace detail

// ---- Operators, streams and memory ----

// A sum in which each rank first multiplies its input by its own scalar. It converts to an operator.
class PreMulSum {
 public:
  template <Element T>
  explicit PreMulSum(T scalar) : PreMulSum(&scalar, type_of<T>) {}
  PreMulSum(const void* scalar, tutti_type_t type) {
    tutti_op_t op{};
    check(tutti_op_create_premul_sum(scalar, type, &op));
    op_ = decltype(op_)(op);
  }
  operator tutti_op_t() const noexcept { return op_.get(); }

 private:
  detail::Owner<tutti_op_t, tutti_op_destroy> op_;
};

// Calls that are given a stream run in order and return at once. Their buffers must live until they have run.
class Stream {
 public:
  // For host buffers.
  Stream() {
    tutti_stream_t stream = nullptr;
    check(tutti_stream_create(&stream));
    stream_ = decltype(stream_)(stream);
  }
  // For GPU buffers: "cuda" and a cudaStream_t, or "hip" and a hipStream_t.
  Stream(const char* backend, void* native) {
    tutti_stream_t stream = nullptr;
    check(tutti_stream_wrap(backend, native, &stream));
    stream_ = decltype(stream_)(stream);
  }

  bool done() const {
    int finished = 0;
    check(tutti_stream_test(*this, &finished));
    return finished != 0;
  }
  void wait() const { check(tutti_stream_wait(*this)); }
  operator tutti_stream_t() const noexcept { return stream_.get(); }

 private:
  detail::Owner<tutti_stream_t, tutti_stream_destroy> stream_;
};

// An array from tutti_mem_alloc, which ranks on the same host read in place.
template <Element T>
class Memory {
 public:
  explicit Memory(size_t count) : count_(count) {
    if (count > std::numeric_limits<size_t>::max() / sizeof(T)) {
      detail::refuse("Memory", "the bytes of " + std::to_string(count) + " elements overflow size_t.");
    }
    void* memory = nullptr;
    if (count > 0) check(tutti_mem_alloc(&memory, count * sizeof(T)));
    memory_ = decltype(memory_)(memory);
  }

  T* data() noexcept { return static_cast<T*>(memory_.get()); }
  const T* data() const noexcept { return static_cast<const T*>(memory_.get()); }
  size_t size() const noexcept { return data() ? count_ : 0; }
  T& operator[](size_t index) noexcept { return data()[index]; }
  const T& operator[](size_t index) const noexcept { return data()[index]; }
  T* begin() noexcept { return data(); }
  T* end() noexcept { return data() + size(); }
  const T* begin() const noexcept { return data(); }
  const T* end() const noexcept { return data() + size(); }

 private:
  detail::Owner<void*, tutti_mem_free> memory_;
  size_t count_;
};

// Keeps host memory registered with network adapters. The memory must outlive it.
class Registration {
 public:
  explicit Registration(Output memory) {
    check(tutti_mem_register(memory.data, memory.count * tutti_type_size(memory.type)));
    memory_ = decltype(memory_)(memory.data);
  }

 private:
  detail::Owner<void*, tutti_mem_deregister> memory_;
};

// ---- Groups ----

class SubGroup;

// A borrowed group, cheap to copy. Where only the root uses a buffer, the other ranks may pass {}.
class Group {
 public:
  explicit Group(tutti_group_t handle) : handle_(handle) {}
  static Group find(const std::string& name) {
    tutti_group_t group = nullptr;
    check(tutti_group_find(name.c_str(), &group));
    return Group(group);
  }

  tutti_group_t handle() const noexcept { return handle_; }
  std::string name() const { return query(tutti_group_name); }
  int rank() const { return query(tutti_group_rank); }
  int size() const { return query(tutti_group_size); }
  int local_rank() const { return query(tutti_group_local_rank); }
  int local_size() const { return query(tutti_group_local_size); }
  int to_world_rank(int group_rank) const {
    int world_rank = 0;
    check(tutti_group_to_world_rank(handle_, group_rank, &world_rank));
    return world_rank;
  }
  // Empty for a rank of the world that is no member.
  std::optional<int> from_world_rank(int world_rank) const {
    int group_rank = 0;
    const tutti_result_t result = tutti_group_from_world_rank(handle_, world_rank, &group_rank);
    if (result == TUTTI_ERROR_NOT_FOUND) return std::nullopt;
    check(result);
    return group_rank;
  }

  // Empty for TUTTI_NO_COLOR.
  std::optional<SubGroup> split(int color, int key = 0) const;
  // The members that are still there. Every survivor calls it once.
  SubGroup shrink() const;
  // The number of the last collective that this rank completed; and, of a shrunk group, that all had in the old one.
  uint64_t completed() const { return query(tutti_group_completed); }
  uint64_t shrink_point() const { return query(tutti_group_shrink_point); }
  // Throws the first cause of the group's failure, if it has failed.
  void check_status() const { check(tutti_group_status(handle_)); }
  void abort(const std::string& reason) const { check(tutti_group_abort(handle_, reason.c_str())); }

  void all_reduce(Input in, Output out, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    detail::Arguments("all_reduce", in, out).out_holds(1);
    check(tutti_all_reduce(in.data, out.data, in.count, in.type, op, handle_, stream));
  }
  void all_reduce(Output data, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    all_reduce(data, data, op, stream);
  }
  void reduce(Input in, Output out, tutti_op_t op, int root, tutti_stream_t stream = nullptr) const {
    if (rank() == root) detail::Arguments("reduce", in, out).out_holds(1);
    check(tutti_reduce(in.data, out.data, in.count, in.type, op, root, handle_, stream));
  }
  void broadcast(Input in, Output out, int root, tutti_stream_t stream = nullptr) const {
    if (rank() == root) detail::Arguments("broadcast", in, out).out_holds(1);
    check(tutti_broadcast(in.data, out.data, out.count, out.type, root, handle_, stream));
  }
  void broadcast(Output data, int root, tutti_stream_t stream = nullptr) const { broadcast(data, data, root, stream); }
  void all_gather(Input in, Output out, tutti_stream_t stream = nullptr) const {
    detail::Arguments("all_gather", in, out).out_holds(size());
    check(tutti_all_gather(in.data, out.data, in.count, in.type, handle_, stream));
  }
  void reduce_scatter(Input in, Output out, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    detail::Arguments("reduce_scatter", in, out).in_holds(size());
    check(tutti_reduce_scatter(in.data, out.data, out.count, out.type, op, handle_, stream));
  }
  void all_to_all(Input in, Output out, tutti_stream_t stream = nullptr) const {
    detail::Arguments("all_to_all", in, out).out_holds(1);
    const auto ranks = static_cast<size_t>(size());
    if (in.count % ranks != 0) {
      detail::refuse("all_to_all", std::to_string(ranks) + " ranks do not divide " + std::to_string(in.count) +
                                       " elements. Use all_to_all_v for uneven blocks.");
    }
    check(tutti_all_to_all(in.data, out.data, in.count / ranks, in.type, handle_, stream));
  }
  void gather(Input in, Output out, int root, tutti_stream_t stream = nullptr) const {
    if (rank() == root) detail::Arguments("gather", in, out).out_holds(size());
    check(tutti_gather(in.data, out.data, in.count, in.type, root, handle_, stream));
  }
  void scatter(Input in, Output out, int root, tutti_stream_t stream = nullptr) const {
    if (rank() == root) detail::Arguments("scatter", in, out).in_holds(size());
    check(tutti_scatter(in.data, out.data, out.count, out.type, root, handle_, stream));
  }
  void barrier(tutti_stream_t stream = nullptr) const { check(tutti_barrier(handle_, stream)); }

  void all_gather_v(Input in, Output out, Blocks blocks, tutti_stream_t stream = nullptr) const {
    detail::Arguments("all_gather_v", in, out).out_holds(blocks, rank(), size());
    check(tutti_all_gather_v(in.data, out.data, blocks.counts.data(), detail::offsets_of(blocks), out.type, handle_,
                             stream));
  }
  void reduce_scatter_v(Input in, Blocks blocks, Output out, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    detail::Arguments("reduce_scatter_v", in, out).in_holds(blocks, rank(), size());
    check(tutti_reduce_scatter_v(in.data, out.data, blocks.counts.data(), detail::offsets_of(blocks), in.type, op,
                                 handle_, stream));
  }
  void all_to_all_v(Input in, Blocks in_blocks, Output out, Blocks out_blocks, tutti_stream_t stream = nullptr) const {
    detail::Arguments("all_to_all_v", in, out).both_hold(in_blocks, out_blocks, size());
    check(tutti_all_to_all_v(in.data, in_blocks.counts.data(), detail::offsets_of(in_blocks), out.data,
                             out_blocks.counts.data(), detail::offsets_of(out_blocks), in.type, handle_, stream));
  }
  void gather_v(Input in, Output out, Blocks blocks, int root, tutti_stream_t stream = nullptr) const {
    if (rank() == root) detail::Arguments("gather_v", in, out).out_holds(blocks, rank(), size());
    check(tutti_gather_v(in.data, in.count, out.data, blocks.counts.data(), detail::offsets_of(blocks), in.type, root,
                         handle_, stream));
  }
  void scatter_v(Input in, Blocks blocks, Output out, int root, tutti_stream_t stream = nullptr) const {
    if (rank() == root) detail::Arguments("scatter_v", in, out).in_holds(blocks, rank(), size());
    check(tutti_scatter_v(in.data, blocks.counts.data(), detail::offsets_of(blocks), out.data, out.count, out.type,
                          root, handle_, stream));
  }

  void send(Input in, int peer, tutti_stream_t stream = nullptr) const {
    check(tutti_send(in.data, in.count, in.type, peer, handle_, stream));
  }
  void recv(Output out, int peer, tutti_stream_t stream = nullptr) const {
    check(tutti_recv(out.data, out.count, out.type, peer, handle_, stream));
  }
  // Transfers from send_to and recv_from, which progress together.
  void batch(std::span<const tutti_transfer_t> transfers, tutti_stream_t stream = nullptr) const {
    check(tutti_batch(transfers.data(), transfers.size(), handle_, stream));
  }
  void batch(std::initializer_list<tutti_transfer_t> transfers, tutti_stream_t stream = nullptr) const {
    check(tutti_batch(transfers.begin(), transfers.size(), handle_, stream));
  }

 private:
  template <class T>
  T query(tutti_result_t (*function)(tutti_group_t, T*)) const {
    T value{};
    check(function(handle_, &value));
    return value;
  }

  tutti_group_t handle_;
};

// A group that is destroyed with this object.
class SubGroup : public Group {
 public:
  // Rank i is world_ranks[i]. Members wait for each other; a non-member gets a group that only translates ranks.
  SubGroup(const std::string& name, std::span<const int> world_ranks) : SubGroup(create(name, world_ranks)) {}
  SubGroup(const std::string& name, std::initializer_list<int> world_ranks)
      : SubGroup(name, std::span<const int>(world_ranks.begin(), world_ranks.size())) {}
  // Takes over a handle from the C API.
  explicit SubGroup(tutti_group_t owned) : Group(owned), owner_(owned) {}

 private:
  static tutti_group_t create(const std::string& name, std::span<const int> world_ranks) {
    tutti_group_t group = nullptr;
    check(tutti_group_create(name.c_str(), world_ranks.data(), static_cast<int>(world_ranks.size()), &group));
    return group;
  }

  detail::Owner<tutti_group_t, tutti_group_destroy> owner_;
};

inline std::optional<SubGroup> Group::split(int color, int key) const {
  tutti_group_t group = nullptr;
  check(tutti_group_split(handle_, color, key, &group));
  if (!group) return std::nullopt;
  return SubGroup(group);
}

inline SubGroup Group::shrink() const {
  tutti_group_t survivors = nullptr;
  check(tutti_group_shrink(handle_, &survivors));
  return SubGroup(survivors);
}

// The world of this thread's current context. Throws before init.
inline Group world() {
  tutti_group_t group = tutti_world();
  return group ? Group(group) : Group::find("world");
}

// ---- Starting and stopping ----

// tutti_init and tutti_finalize. One that an exception destroys aborts the world first, so that no rank waits for it.
class Session {
 public:
  Session() : Session(nullptr) {}
  explicit Session(const tutti_config_t& config) : Session(&config) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    if (std::uncaught_exceptions() > exceptions_) tutti_group_abort(world_, "an exception ended its session");
    if (!is_closed_) tutti_finalize();
  }

  // Finalizes now, and throws a mismatch that no call has reported, which the destructor cannot.
  void close() {
    if (!std::exchange(is_closed_, true)) check(tutti_finalize());
  }

 private:
  explicit Session(const tutti_config_t* config) {
    check(tutti_init(config));
    world_ = tutti_world();
  }

  int exceptions_ = std::uncaught_exceptions();
  tutti_group_t world_ = nullptr;
  bool is_closed_ = false;
};

// A further rank in this process. It is the current context of the thread that makes it, which must also destroy it.
class Context {
 public:
  explicit Context(const tutti_config_t& config) {
    tutti_context_t context = nullptr;
    check(tutti_context_create(&config, &context));
    context_ = decltype(context_)(context);
    make_current();
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { tutti_context_set_current(nullptr); }

  void make_current() const { check(tutti_context_set_current(handle())); }
  tutti_context_t handle() const noexcept { return context_.get(); }

 private:
  detail::Owner<tutti_context_t, tutti_context_destroy> context_;
};

// One of `size` ranks that are threads of this process. `job` is borrowed.
inline tutti_config_t thread_config(const char* job, int rank, int size) {
  tutti_config_t config = TUTTI_CONFIG_INIT;
  config.bootstrap = TUTTI_BOOTSTRAP_THREADS;
  config.job = job;
  config.rank = rank;
  config.size = size;
  return config;
}

}  // namespace v1
}  // namespace tutti

#endif
