// Stands in for CUDA's runtime and driver libraries, so that TVM's own CUDA runtime can be tested.
// It has one sm_89 device, whose kernels run on the CPU. Its errors follow NVIDIA's documentation,
// and were not measured on a GPU.
//
// STAND_IN_EXCLUSIVE=FILE   only the process that locks this file may use the device
// STAND_IN_REVERSED=1       threads and blocks take their turns from last to first
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "threads.h"

namespace {

enum Status {
  kSuccess = 0,
  kInvalidValue = 1,
  kUnavailable = 46,
  kInvalidImage = 200,
  kNoBinary = 209,
  kNotFound = 500,
  kIllegalAddress = 700,
  kNotSupported = 801,
};

struct Names {
  const char *runtime, *driver, *text;
};

const std::map<int, Names> kNames = {
    {kInvalidValue, {"cudaErrorInvalidValue", "CUDA_ERROR_INVALID_VALUE", "invalid argument"}},
    {kUnavailable,
     {"cudaErrorDevicesUnavailable", "CUDA_ERROR_DEVICE_UNAVAILABLE",
      "CUDA-capable device(s) is/are busy or unavailable"}},
    {kInvalidImage, {"cudaErrorInvalidKernelImage", "CUDA_ERROR_INVALID_IMAGE", "invalid image"}},
    {kNoBinary,
     {"cudaErrorNoKernelImageForDevice", "CUDA_ERROR_NO_BINARY_FOR_GPU",
      "no kernel image is available for execution on the device"}},
    {kNotFound, {"cudaErrorSymbolNotFound", "CUDA_ERROR_NOT_FOUND", "named symbol not found"}},
    {kIllegalAddress,
     {"cudaErrorIllegalAddress", "CUDA_ERROR_ILLEGAL_ADDRESS",
      "an illegal memory access was encountered"}},
    {kNotSupported, {"cudaErrorNotSupported", "CUDA_ERROR_NOT_SUPPORTED", "not supported"}},
};

constexpr int kMajor = 8, kMinor = 9, kMostThreads = 1024;
// By cudaDeviceAttr. Any other limit is kMostThreads.
const std::map<int, int> kAttributes = {{8, 48 << 10}, {10, kWarpSize}, {75, kMajor}, {76, kMinor}};

// After a fault in a kernel, every later call of the process fails in the same way.
int fault = kSuccess;

int UseDevice() {
  static bool has_context = false;
  const char* lock = getenv("STAND_IN_EXCLUSIVE");
  if (!has_context && lock && flock(open(lock, O_CREAT | O_RDWR | O_CLOEXEC, 0600), LOCK_EX | LOCK_NB)) {
    return kUnavailable;
  }
  has_context = true;
  return fault;
}

int DeviceCount() {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible == nullptr || *visible != '\0';
}

template <typename T>
int Give(T* place, T value) {
  *place = value;
  return kSuccess;
}

}  // namespace

extern "C" {

const char* cudaGetErrorName(int status) { return kNames.at(status).runtime; }
const char* cudaGetErrorString(int status) { return kNames.at(status).text; }
int cuGetErrorName(int status, const char** name) { return Give(name, kNames.at(status).driver); }
int cuGetErrorString(int status, const char** text) { return Give(text, kNames.at(status).text); }
int cudaGetLastError() { return fault; }
int cudaPeekAtLastError() { return fault; }

int cudaGetDeviceCount(int* count) { return Give(count, DeviceCount()); }
int cudaGetDevice(int* index) { return Give(index, 0); }
int cudaSetDevice(int) { return UseDevice(); }

int cudaDeviceGetAttribute(int* value, int attribute, int) {
  auto found = kAttributes.find(attribute);
  return Give(value, found == kAttributes.end() ? kMostThreads : found->second);
}

int cuDeviceGetName(char* name, int size, int) {
  strncpy(name, "stand-in", size);
  return kSuccess;
}

int cudaMemGetInfo(size_t* available, size_t* total) {
  *available = *total = size_t{1} << 33;
  return UseDevice();
}

// There is room to spare, so that a small stray write damages no other allocation.
int cudaMalloc(void** memory, size_t size) {
  int status = UseDevice();
  return status ? status : posix_memalign(memory, 256, 2 * size + (64 << 10));
}

int cudaFree(void* memory) {
  if (!fault) free(memory);
  return fault;
}

int cudaMallocHost(void** memory, size_t size) { return cudaMalloc(memory, size); }
int cudaFreeHost(void* memory) { return cudaFree(memory); }
int cudaStreamSynchronize(void*) { return fault; }

int cudaMemcpyAsync(void* to, const void* from, size_t size, int, void*) {
  if (!fault) memcpy(to, from, size);
  return fault;
}

// An image is what `nvcc.py` writes: an architecture, a space, and a library's path.
int cuModuleLoadData(void** module, const char* image) {
  char* path;
  long architecture = strtol(image, &path, 10);
  if (architecture / 10 != kMajor || architecture % 10 > kMinor) return kNoBinary;
  *module = dlopen(path + 1, RTLD_NOW | RTLD_LOCAL);
  return *module ? kSuccess : kInvalidImage;
}

int cuModuleUnload(void*) { return kSuccess; }

int cuModuleGetFunction(void** function, void* module, const char* name) {
  *function = dlsym(module, (std::string(name) + "_thread").c_str());
  return *function ? kSuccess : kNotFound;
}

int cuFuncSetAttribute(void*, int, int shared_bytes) {
  return shared_bytes <= kMostSharedBytes ? kSuccess : kInvalidValue;
}

// As on a GPU, a kernel's fault is reported by the calls that follow its launch.
int cuLaunchKernelEx(const Grid* grid, Kernel kernel, void** arguments, void**) {
  if (fault) return fault;
  if (grid->block.size() > kMostThreads) return kInvalidValue;
  if (!RunGrid(*grid, kernel, arguments, getenv("STAND_IN_REVERSED"))) fault = kIllegalAddress;
  return kSuccess;
}

#define UNSUPPORTED(name) \
  int name() { return kNotSupported; }
UNSUPPORTED(cuTensorMapEncodeTiled)
UNSUPPORTED(cudaEventCreate)
UNSUPPORTED(cudaEventDestroy)
UNSUPPORTED(cudaEventElapsedTime)
UNSUPPORTED(cudaEventRecord)
UNSUPPORTED(cudaEventSynchronize)
UNSUPPORTED(cudaGetDeviceProperties)
UNSUPPORTED(cudaGraphDestroy)
UNSUPPORTED(cudaGraphExecDestroy)
UNSUPPORTED(cudaGraphInstantiate)
UNSUPPORTED(cudaGraphLaunch)
UNSUPPORTED(cudaMemcpyPeerAsync)
UNSUPPORTED(cudaStreamBeginCapture)
UNSUPPORTED(cudaStreamCreate)
UNSUPPORTED(cudaStreamCreateWithFlags)
UNSUPPORTED(cudaStreamDestroy)
UNSUPPORTED(cudaStreamEndCapture)
UNSUPPORTED(cudaStreamWaitEvent)

}  // extern "C"
