#include <ATen/ops/add.h>
#include <torch/library.h>

at::Tensor scaled_add_cuda(const at::Tensor &a, const at::Tensor &b, double scale);

at::Tensor scaled_add(const at::Tensor &a, const at::Tensor &b, double scale) {
  return a.is_cuda() ? scaled_add_cuda(a, b, scale) : at::add(a, b, scale);
}

TORCH_LIBRARY(twin, m) { m.def("scaled_add", &scaled_add); }
