// The GPU part of tutti.hpp.
#include <tutti/tutti.hpp>

#include "gpu_job.h"

namespace tutti::test {
namespace {

ON_EVERY_BACKEND(GpuMemoryInCpp);

TEST_P(GpuMemoryInCpp, IsReducedOnAWrappedStream) {
  run({.size = 2}, [](GpuRank& gpu) {
    const char* backend = GetParam().c_str();
    const v1::Group world(gpu.world);
    set_current_device(backend, current_device(backend));
    DeviceMemory<float> sums(backend, 1001);
    const std::span own(gpu.upload(std::vector(sums.size(), 1.0F + gpu.rank)), sums.size());
    const float* scalar = gpu.upload(std::vector{4.0F});
    const Registration registration(backend, own);
    EXPECT_EQ(device_of(backend, sums.data()), current_device(backend));
    EXPECT_EQ(device_of(backend, &backend), std::nullopt);

    const v1::Stream stream(backend, gpu.native);
    gpu.meet();
    world.prepare(stream);
    stream.set_native(gpu.other_native);
    world.all_reduce(own, sums, PreMulSum::at(scalar), stream);
    stream.wait();
    EXPECT_EQ(gpu.download(sums.data(), sums.size()), std::vector(sums.size(), 12.0F));

    stream.set_native(TUTTI_NO_NATIVE_STREAM);
    EXPECT_THROW(world.barrier(stream), v1::Error);
    EXPECT_THROW(stream.notify([](const auto&) {}), v1::Error);
    EXPECT_THROW(Registration(backend, own), v1::Error);
    gpu.meet();
  });
}

}  // namespace
}  // namespace tutti::test
