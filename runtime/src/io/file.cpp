#include "io/file.h"

#include "base/error.h"

#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

namespace attnquant::detail {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const {
    std::fclose(file);
  }
};
using File = std::unique_ptr<std::FILE, Close>;

std::error_code last_error() {
  return {errno, std::generic_category()};
}

std::error_code write_new_file(const fs::path& path, std::string_view bytes) {
  File file(std::fopen(path.c_str(), "wbx"));
  if (!file ||
      std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fclose(file.release()) != 0) {
    return last_error();
  }
  return {};
}

} // namespace

std::string read_file(const fs::path& path, size_t max_bytes) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) {
    fail("cannot read {}: {}", path.string(), last_error().message());
  }
  // A pipe has no size, and is measured as it is read.
  std::error_code no_size;
  bool too_large = fs::file_size(path, no_size) > max_bytes && !no_size;
  std::string bytes;
  char buffer[1 << 14];
  while (!too_large && !std::feof(file.get())) {
    bytes.append(buffer, std::fread(buffer, 1, sizeof buffer, file.get()));
    if (std::ferror(file.get())) {
      fail("cannot read {}: {}", path.string(), last_error().message());
    }
    too_large = bytes.size() > max_bytes;
  }
  if (too_large) {
    fail("{}: larger than the limit of {} MiB", path.string(), max_bytes >> 20);
  }
  return bytes;
}

void write_file(const fs::path& path, std::string_view bytes) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(path, error);
  std::error_code absent;
  const fs::file_status old = fs::status(target, absent);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    fail("cannot write {}: not a regular file", path.string());
  }
  const fs::path temporary =
      formatted("{}.{:08x}.tmp", target.string(), std::random_device()());
  if (!error) {
    error = write_new_file(temporary, bytes);
  }
  if (!error && fs::exists(old)) {
    fs::permissions(temporary, old.permissions(), error);
  }
  if (!error) {
    fs::rename(temporary, target, error);
  }
  if (error) {
    fs::remove(temporary, absent);
    fail("cannot write {}: {}", path.string(), error.message());
  }
}

} // namespace attnquant::detail
