"""Small release repositories with kernels."""

from imagegate.config.pins import BasePin, Pins
from imagegate.config.reading import yaml_file
from imagegate.config.repository import Repository
from imagegate.kernels.build import KernelTarget, build_plans
from imagegate.kernels.plan import load_plans
from tests.support.fatbins import PTX_CASES
from tests.support.workspace import PROJECT

TOOLCHAIN = "kernels/toolchains/nvcc-13.0.yaml"

PLAIN = (PTX_CASES / "plain.cu").read_text()
SWITCHED = """\
extern "C" __global__ void copy(const float* __restrict__ in, float* out) {
#ifdef VECTORS
  const float4 v = ((const float4*)in)[threadIdx.x];
  out[threadIdx.x] = v.x + v.y + v.z + v.w;
#else
  in += 4 * threadIdx.x;
  out[threadIdx.x] = in[0] + in[1] + in[2] + in[3];
#endif
}
"""
VECTOR_RULE = "architectures: [sm_80, sm_90]\ntokens: {copy: {ld.global.nc.v4.f32: {min: 1}}}"


def with_kernels(workspace, base="example.invalid/base:1", stage="{name: ptx, check: ptx}", **kernels):
    """Each kernel is given as its source, or as its source and the rest of its kernel.yaml."""
    files = {
        "imagegate.yaml": "channels: {dev: {requires: all}}\n",
        "images/mini/image.yaml": f"base: {base}\nkernels: [{', '.join(kernels)}]\nstages:\n  - {stage}\n",
        TOOLCHAIN: (PROJECT / "src/imagegate" / TOOLCHAIN).read_bytes(),
    }
    for name, given in kernels.items():
        source, settings = given if isinstance(given, tuple) else (given, "")
        architectures = "" if "architectures" in settings else "architectures: [sm_80]\n"
        files[f"kernels/{name}/{name}.cu"] = source
        files[f"kernels/{name}/kernel.yaml"] = f"sources: [{name}.cu]\n{architectures}{settings}\n"
    return workspace.write(files)


def plans_of(workspace):
    repository = Repository(workspace.root)
    return load_plans(repository, repository.variant("mini"), stand_in=False)


def without_engine(cxx11_abi=None, base_key="base"):
    def refuse(*_):
        raise AssertionError("this needs no engine")

    return KernelTarget(base_key, False, cxx11_abi or refuse, refuse, refuse)


def build(workspace):
    return build_plans(plans_of(workspace), without_engine(), None)


def write_pins(workspace, kernel_pins):
    """As `pin` would, for a base that no test here opens."""
    base = BasePin(reference="example.invalid/base:1", digest="sha256:" + "0" * 64)
    pins = Pins(format=yaml_file.NEWEST_FORMAT, variant="mini", base=base, kernels=tuple(kernel_pins))
    return workspace.write({"pins/mini.yaml": pins.to_yaml().encode()})


def pin(workspace):
    built = build(workspace)
    write_pins(workspace, [kernel.pin for kernel in built])
    return built


def verdicts(outcome):
    return {(v["name"], v["arch"]): v["result"] for v in outcome.json["verdicts"]}
