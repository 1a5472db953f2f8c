#include "driver/cuda/cufile.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "base/process.hpp"
#include "base/text.hpp"

#if __has_include(<cufile.h>)
#include <cufile.h>
#endif

namespace hostlink::detail {
namespace {

// Not every toolkit has cufile.h, so these mirror the little of it that is used.
struct cufile_status {
  int code;
  int cuda_status;
};
struct cufile_file {
  int type;  // 1 is a descriptor.
  alignas(void*) int number;
  const void* operations;
};
struct cufile_properties {
  unsigned module_major;
  unsigned module_minor;
  std::array<std::size_t, 2> sizes;
  unsigned supported;
  std::array<unsigned, 63> rest;  // With room for fields to come.
};

#if __has_include(<cufile.h>)
static_assert(sizeof(cufile_status) == sizeof(CUfileError_t));
static_assert(sizeof(cufile_file) == sizeof(CUfileDescr_t) &&
              offsetof(cufile_file, number) == offsetof(CUfileDescr_t, handle));
static_assert(sizeof(cufile_properties) >= sizeof(CUfileDrvProps_t) &&
              offsetof(cufile_properties, supported) ==
                  offsetof(CUfileDrvProps_t, nvfs.dstatusflags));
#endif

struct cufile_library {
  cufile_status (*get_properties)(cufile_properties*) = nullptr;
  cufile_status (*add_file)(void**, cufile_file*) = nullptr;
  void (*remove_file)(void*) = nullptr;
  ssize_t (*read)(void*, void*, std::size_t, off_t, off_t) = nullptr;
  /// Why it cannot be used, if it cannot.
  std::string missing;
};

cufile_library start_cufile() {
  cufile_library loaded;
  void* library = dlopen("libcufile.so.0", RTLD_NOW | RTLD_LOCAL);
  const auto find = [&](const char* name, auto& function) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(library, name));
    return function != nullptr;
  };
  cufile_status (*open_driver)() = nullptr;
  if (library == nullptr || !find("cuFileDriverOpen", open_driver) ||
      !find("cuFileDriverGetProperties", loaded.get_properties) ||
      !find("cuFileHandleRegister", loaded.add_file) ||
      !find("cuFileHandleDeregister", loaded.remove_file) || !find("cuFileRead", loaded.read)) {
    loaded.missing = "libcufile.so.0 was not found. Put its folder on LD_LIBRARY_PATH";
  } else if (const int code = open_driver().code; code != 0) {
    loaded.missing = text(
        "cuFile failed to start, with error {}. Without the trait gpudirect_storage it needs "
        "allow_compat_mode in cufile.json. Set that",
        code);
  }
  return loaded;
}

cufile_situation situation_of(const cufile_library& cufile, const descriptor& file,
                              const std::filesystem::path& path) {
  cufile_properties properties{};
  struct statfs system{};
  if (cufile.get_properties(&properties).code != 0 || fstatfs(file.get(), &system) != 0) return {};
  const dev_t disk = file.status(path).st_dev;
  std::error_code unknown;
  const std::string place = std::filesystem::read_symlink(
      text("/sys/dev/block/{}:{}", major(disk), minor(disk)), unknown);
  const char* forced = std::getenv("CUFILE_FORCE_COMPAT_MODE");  // NOLINT(concurrency-mt-unsafe)
  return {properties.module_major, properties.supported,
          forced != nullptr && lower_case(forced) != "false",
          static_cast<std::uint32_t>(system.f_type), place.find("/nvme") != std::string::npos};
}

class cufile_reader final : public storage_reader {
 public:
  cufile_reader(const cufile_library& cufile, contexts& devices, int device, descriptor file,
                std::filesystem::path path)
      : cufile_(cufile),
        devices_(devices),
        device_(device),
        file_(std::move(file)),
        path_(std::move(path)) {
    cufile_file described{1, file_.get(), nullptr};
    if (const int code = cufile_.add_file(&handle_, &described).code; code != 0) {
      throw error(errc::unsupported,
                  text("cuFile refused {}, with error {}; cufile.log says why. It needs udev's "
                       "record of the disk, in /run/udev. Or set gpudirect_storage to auto or off.",
                       path_.native(), code));
    }
  }
  cufile_reader(const cufile_reader&) = delete;
  cufile_reader& operator=(const cufile_reader&) = delete;
  ~cufile_reader() override {
    process::clean_up([&] { cufile_.remove_file(handle_); });
  }

  std::size_t read(void* dst, std::uint64_t offset, std::size_t bytes) override {
    const contexts::scope in(devices_, device_);
    const ssize_t count = cufile_.read(handle_, dst, bytes, static_cast<off_t>(offset), 0);
    if (count >= 0) return count;
    if (count == -1) throw io_error(path_, "Reading it through cuFile", errno != 0 ? errno : EIO);
    throw file_error(path_, text("Reading it through cuFile failed, with error {}", -count), EIO);
  }

 private:
  const cufile_library& cufile_;
  contexts& devices_;
  int device_;
  descriptor file_;
  std::filesystem::path path_;
  void* handle_ = nullptr;
};

}  // namespace

bool reads_natively(const cufile_situation& situation) {
  struct storage_kind {
    std::uint32_t file_system;
    int bit;
    bool local;
  };
  constexpr auto kinds = std::to_array<storage_kind>({{EXT4_SUPER_MAGIC, 4, true},
                                                      {XFS_SUPER_MAGIC, 4, true},
                                                      {0x0BD00BD0, 0, false},    // Lustre
                                                      {0x18031977, 1, false},    // WekaFS
                                                      {0x47504653, 3, false}});  // GPFS
  if (situation.module_version == 0 || situation.forced_compatibility) return false;
  return std::ranges::any_of(kinds, [&](const storage_kind& kind) {
    return kind.file_system == situation.file_system && (situation.on_nvme || !kind.local) &&
           ((situation.supported >> kind.bit) & 1) != 0;
  });
}

std::unique_ptr<storage_reader> open_cufile(contexts& devices, int device, const descriptor& file,
                                            const std::filesystem::path& path, bool natively) {
  const contexts::scope in(devices, device);
  static const auto* const cufile = new cufile_library(start_cufile());
  if (!cufile->missing.empty()) {
    throw error(errc::unsupported,
                text("GPUDirect Storage is on, but {}, or set gpudirect_storage to auto or off.",
                     cufile->missing));
  }
  descriptor own(file.alias(), O_RDONLY | O_DIRECT);
  if (natively && (!own || !reads_natively(situation_of(*cufile, own, path)))) return nullptr;
  if (!own) own = descriptor(file.alias(), O_RDONLY);
  if (!own) throw io_error(path, "Opening it");
  return std::make_unique<cufile_reader>(*cufile, devices, device, std::move(own), path);
}

}  // namespace hostlink::detail
