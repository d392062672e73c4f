#include "dataset.h"

#include <zlib.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

namespace {

// An IDX file of bytes is a magic number, the size of each dimension, and the data.
std::vector<uint8_t> read_idx(const std::string& path, int dimensions) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) throw std::runtime_error("cannot open " + path + ". Install the package dataset-fashion-mnist.");
  const auto read = [&](uint8_t* to, size_t bytes) {
    if (gzfread(to, 1, bytes, file.get()) != bytes) throw std::runtime_error(path + " is damaged or cut short.");
  };
  const auto read_number = [&] {
    uint8_t bytes[4];
    read(bytes, sizeof bytes);
    return size_t{bytes[0]} << 24 | size_t{bytes[1]} << 16 | size_t{bytes[2]} << 8 | bytes[3];
  };

  constexpr size_t unsigned_bytes = 0x800;
  constexpr size_t max_bytes = size_t{1} << 30;
  if (read_number() != unsigned_bytes + dimensions) throw std::runtime_error(path + " is not an IDX file of bytes.");
  size_t bytes = 1;
  for (int i = 0; i < dimensions; ++i) {
    bytes *= read_number();
    if (bytes == 0 || bytes > max_bytes) throw std::runtime_error(path + " is empty, or claims more than 1 GiB.");
  }
  std::vector<uint8_t> data(bytes);
  read(data.data(), bytes);
  return data;
}

}  // namespace

Dataset read_dataset(const std::string& folder, const std::string& part) {
  const std::string stem = folder + "/" + part;
  Dataset dataset{read_idx(stem + "-images-idx3-ubyte.gz", 3), read_idx(stem + "-labels-idx1-ubyte.gz", 1)};
  if (dataset.pixels.size() != dataset.size() * pixel_count ||
      *std::max_element(dataset.labels.begin(), dataset.labels.end()) >= class_count) {
    throw std::runtime_error(stem + "-* does not hold 28 x 28 images with one of ten labels each.");
  }
  return dataset;
}
