#include <ATen/Dispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>

namespace {
template <typename T>
__global__ void scaled_add_kernel(const T *a, const T *b, T *out, T scale, int64_t count) {
  const int64_t index = blockIdx.x * int64_t{256} + threadIdx.x;
  if (index < count) out[index] = a[index] + scale * b[index];
}
}  // namespace

at::Tensor scaled_add_cuda(const at::Tensor &a, const at::Tensor &b, double scale) {
  TORCH_CHECK(a.sizes() == b.sizes() && a.is_contiguous() && b.is_contiguous());
  at::Tensor out = at::empty_like(a);
  AT_DISPATCH_FLOATING_TYPES(a.scalar_type(), "scaled_add", [&] {
    scaled_add_kernel<scalar_t><<<(a.numel() + 255) / 256, 256>>>(
        a.data_ptr<scalar_t>(), b.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(), scale, a.numel());
  });
  return out;
}
