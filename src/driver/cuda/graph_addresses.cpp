#include "driver/cuda/graph_addresses.hpp"

#include <algorithm>
#include <cstring>
#include <span>

namespace hostlink::detail {
namespace {

/// Collects a graph's addresses. Each call returns false if the driver hides some of them.
class address_finder {
 public:
  explicit address_finder(const cuda_library& cuda) : cuda_(cuda) {}

  // NOLINTNEXTLINE(misc-no-recursion): as deep as graphs are nested.
  bool add_graph(CUgraph graph) {
    std::size_t count = 0;
    if (cuda_.cuGraphGetNodes_(graph, nullptr, &count) != CUDA_SUCCESS) return false;
    std::vector<CUgraphNode> nodes(count);
    if (count > 0 && cuda_.cuGraphGetNodes_(graph, nodes.data(), &count) != 0) return false;
    bool known = true;
    for (CUgraphNode each : nodes) known = known && add_node(each);
    return known;
  }

  std::vector<std::uintptr_t> sorted() && {
    std::ranges::sort(found_);
    found_.erase(std::ranges::unique(found_).begin(), found_.end());
    return std::move(found_);
  }

 private:
  // NOLINTNEXTLINE(misc-no-recursion): as `add_graph`.
  bool add_node(CUgraphNode node) {
    CUgraphNodeType type{};
    if (cuda_.cuGraphNodeGetType_(node, &type) != CUDA_SUCCESS) return false;
    switch (type) {
      case CU_GRAPH_NODE_TYPE_KERNEL:
        return add_kernel(node);
      case CU_GRAPH_NODE_TYPE_MEMCPY:
        return add_description(node, cuda_.cuGraphMemcpyNodeGetParams_);
      case CU_GRAPH_NODE_TYPE_MEMSET:
        return add_description(node, cuda_.cuGraphMemsetNodeGetParams_);
      case CU_GRAPH_NODE_TYPE_GRAPH: {
        CUgraph child = nullptr;
        return cuda_.cuGraphChildGraphNodeGetGraph_(node, &child) == 0 && add_graph(child);
      }
      case CU_GRAPH_NODE_TYPE_EMPTY:
      case CU_GRAPH_NODE_TYPE_HOST:
      case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      case CU_GRAPH_NODE_TYPE_MEM_FREE:
        return true;
      default:
        return false;
    }
  }

  template <class Description>
  bool add_description(CUgraphNode node, CUresult (*describe)(CUgraphNode, Description*)) {
    Description description{};  // NOLINT(bugprone-invalid-enum-default-initialization)
    if (describe(node, &description) != CUDA_SUCCESS) return false;
    add_words(&description, sizeof description);
    return true;
  }

  bool add_kernel(CUgraphNode node) {
    CUDA_KERNEL_NODE_PARAMS launch{};
    if (cuda_.cuGraphKernelNodeGetParams_(node, &launch) != CUDA_SUCCESS) return false;
    if (launch.extra != nullptr) return add_packed_arguments(launch.extra);
    if (launch.kernelParams == nullptr) return true;
    if (launch.func == nullptr) return false;
    for (std::size_t index = 0;; ++index) {
      std::size_t offset = 0;
      std::size_t bytes = 0;
      const CUresult status = cuda_.cuFuncGetParamInfo_(launch.func, index, &offset, &bytes);
      if (status != CUDA_SUCCESS) return status == CUDA_ERROR_INVALID_VALUE;  // Past the last.
      add_words(launch.kernelParams[index], bytes);
    }
  }

  /// For a kernel that was launched with its arguments in one buffer, as cuBLAS's are.
  bool add_packed_arguments(void** options) {
    const void* buffer = nullptr;
    const std::size_t* bytes = nullptr;
    for (; *options != CU_LAUNCH_PARAM_END; options += 2) {
      if (*options == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = options[1];
      if (*options == CU_LAUNCH_PARAM_BUFFER_SIZE) bytes = static_cast<std::size_t*>(options[1]);
    }
    if (buffer == nullptr || bytes == nullptr) return false;
    add_words(buffer, *bytes);
    return true;
  }

  /// The driver knows no argument's type, so any 64 bits that could be an address count as one.
  void add_words(const void* argument, std::size_t bytes) {
    constexpr std::uintptr_t lowest = std::uintptr_t{1} << 32;
    constexpr std::uintptr_t highest = std::uintptr_t{1} << 57;
    for (std::size_t at = 0; at + sizeof(std::uintptr_t) <= bytes; at += sizeof(std::uint32_t)) {
      std::uintptr_t word = 0;
      std::memcpy(&word, static_cast<const std::byte*>(argument) + at, sizeof word);
      if (word >= lowest && word < highest) found_.push_back(word);
    }
  }

  const cuda_library& cuda_;
  std::vector<std::uintptr_t> found_;
};

}  // namespace

std::optional<std::vector<std::uintptr_t>> addresses_in_capture(const cuda_library& cuda,
                                                                CUstream capturing) {
  if (cuda.cuFuncGetParamInfo_ == nullptr) return std::nullopt;
  CUstreamCaptureStatus state{};
  CUgraph graph = nullptr;
  address_finder finder(cuda);
  if (cuda.cuStreamGetCaptureInfo_(capturing, &state, nullptr, &graph, nullptr, nullptr) != 0 ||
      state != CU_STREAM_CAPTURE_STATUS_ACTIVE || !finder.add_graph(graph)) {
    return std::nullopt;
  }
  return std::move(finder).sorted();
}

}  // namespace hostlink::detail
