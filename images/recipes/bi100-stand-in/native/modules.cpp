// Every pybind11 module of the stand-in. pybind11 is slow to compile, so this is compiled once, and linked
// once for each module with only that module's init symbol exported.
#include <pybind11/pybind11.h>

#include <cstdint>
#include <string>

#include "ixformer.h"

namespace py = pybind11;

// What TORCH_CHECK calls, declared here because torch's headers take a minute to compile. Its std::string
// ties a module to torch's C++ ABI, as every real torch extension is tied.
namespace c10::detail {
[[noreturn]] void torchCheckFail(const char *function, const char *file, uint32_t line, const std::string &);
}

extern "C" int cudaGetDeviceCount(int *count);

static int device_count() {
  int count = 0;
  if (int status = cudaGetDeviceCount(&count))
    c10::detail::torchCheckFail(__func__, "modules.cpp", __LINE__, "CUDA error " + std::to_string(status));
  return count;
}

static py::tuple moe_topk_softmax(py::object logits, int top, bool renormalize) {
  py::object best = logits.attr("softmax")(-1).attr("topk")(top);
  py::object weights = best.attr("values");
  if (renormalize) weights = weights / weights.attr("sum")(-1, true);
  return py::make_tuple(weights, best.attr("indices").attr("int")());
}

#define KIT_MODULE(name) \
  PYBIND11_MODULE(corex_##name, module) { module.def("device_count", &device_count); }

KIT_MODULE(attn_head_rms_norm)
KIT_MODULE(block_major_kv_transfer)
KIT_MODULE(fused_paged_prefill)
KIT_MODULE(gdn_beta_decay)
KIT_MODULE(gdn_causal_conv)
KIT_MODULE(gdn_gated_norm)
KIT_MODULE(gdn_packed_decode)
KIT_MODULE(gdn_qk_map)
KIT_MODULE(moe_direct_routed)
KIT_MODULE(moe_exact_reduce)
KIT_MODULE(moe_weight_gather)
KIT_MODULE(paged_kv_gather)

// A real kit has grown to 25. The names of the other twelve are not known, and image.yaml names none of them.
KIT_MODULE(added_1)
KIT_MODULE(added_2)
KIT_MODULE(added_3)
KIT_MODULE(added_4)
KIT_MODULE(added_5)
KIT_MODULE(added_6)
KIT_MODULE(added_7)
KIT_MODULE(added_8)
KIT_MODULE(added_9)
KIT_MODULE(added_10)
KIT_MODULE(added_11)
KIT_MODULE(added_12)

PYBIND11_MODULE(corex_moe_topk_softmax, module) {
  module.def("device_count", &device_count);
  module.def("moe_topk_softmax", &moe_topk_softmax);
}

// The memory of a contiguous float32 tensor.
static float *floats(const py::object &tensor) {
  return reinterpret_cast<float *>(tensor.attr("data_ptr")().cast<uintptr_t>());
}

PYBIND11_MODULE(_C, module) {
  module.def("silu_and_mul", [](py::object x, py::object out, int rows, int width) {
    ixformer::infer::silu_and_mul(floats(x), floats(out), rows, width);
  });
  module.def("rms_norm", [](py::object x, py::object weight, py::object out, int rows, int width, float eps) {
    ixformer::infer::rms_norm(floats(x), floats(weight), floats(out), rows, width, eps);
  });
}

PYBIND11_MODULE(_ixformer_torch, module) { module.def("moe_topk_softmax", &moe_topk_softmax); }
