// GPU resources that are reused and never freed. Freeing waits for every kernel on the GPU, and where ranks share one,
// some of those kernels may be waiting for the very thread that frees. Any thread may call.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace tutti::device {

template <typename Resource>
class Spares {
 public:
  // Null if none fits. `fits` runs without the lock, since it may call the GPU runtime.
  template <typename Test>
  static std::unique_ptr<Resource> take(Test fits) {
    std::unique_lock lock(shelf().mutex);
    std::vector<std::unique_ptr<Resource>>& spares = shelf().spares;
    // One that does not fit goes to the back, so each is tried once.
    for (size_t left = spares.size(); left > 0 && !spares.empty(); --left) {
      std::unique_ptr<Resource> spare = std::move(spares.front());
      spares.erase(spares.begin());
      lock.unlock();
      if (fits(*spare)) return spare;
      lock.lock();
      spares.push_back(std::move(spare));
    }
    return nullptr;
  }

  static void put(std::unique_ptr<Resource> resource) {
    const std::lock_guard lock(shelf().mutex);
    shelf().spares.push_back(std::move(resource));
  }

 private:
  struct Shelf {
    std::mutex mutex;
    std::vector<std::unique_ptr<Resource>> spares;
  };
  static Shelf& shelf() {
    static auto* const only = new Shelf;
    return *only;
  }
};

}  // namespace tutti::device
