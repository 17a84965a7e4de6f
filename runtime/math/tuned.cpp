// Built three times, with TRITON_SAN_LEVEL naming the namespace and matching the compiler's flags.
#include "math/tuned.h"

#include "math/tuned_dot.h"
#include "math/tuned_math.h"
#include "math/tuned_philox.h"
#include "math/tuned_sfu.h"
#include "math/tuned_tensor_cores.h"

namespace triton_san::TRITON_SAN_LEVEL {

const TunedFunction kFunctions[] = {
    {"dot:f32", reinterpret_cast<void *>(&dot<float>)},
    {"dot:f64", reinterpret_cast<void *>(&dot<double>)},
    {"dot:i32", reinterpret_cast<void *>(&dot<u32>)},
    {"truncating_dot:f32", reinterpret_cast<void *>(&truncating_dot)},
    {"aligned_dot:f32", reinterpret_cast<void *>(&aligned_dot)},
    {"philox", reinterpret_cast<void *>(&philox)},
    {"sfu_rcp:f32,f32", reinterpret_cast<void *>(&map<approximate_reciprocal>)},
    {"sfu_sqrt:f32,f32", reinterpret_cast<void *>(&map<approximate_root<false>>)},
    {"sfu_rsqrt:f32,f32", reinterpret_cast<void *>(&map<approximate_root<true>>)},
    {"sfu_ex2:f32,f32", reinterpret_cast<void *>(&map<flushed_exponential2>)},
    {"sfu_exp:f32,f32", reinterpret_cast<void *>(&map<approximate_exponential>)},
    {"__nv_expf:f32,f32", reinterpret_cast<void *>(&map<exponential>)},
    {"__nv_exp2f:f32,f32", reinterpret_cast<void *>(&map<exponential2>)},
    {"__nv_logf:f32,f32", reinterpret_cast<void *>(&map<logarithm>)},
    {"__nv_log2f:f32,f32", reinterpret_cast<void *>(&map<logarithm2>)},
    {"__nv_tanhf:f32,f32", reinterpret_cast<void *>(&map<hyperbolic_tangent>)},
    {"__nv_erff:f32,f32", reinterpret_cast<void *>(&map<error_function>)},
    {"__nv_sinf:f32,f32", reinterpret_cast<void *>(&map<sinusoid<0>>)},
    {"__nv_cosf:f32,f32", reinterpret_cast<void *>(&map<sinusoid<1>>)},
    {nullptr, nullptr},
};

} // namespace triton_san::TRITON_SAN_LEVEL
