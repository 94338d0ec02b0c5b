#pragma once

#include "io/safetensors.h"
#include "massmap/networks/model_kind.h"

namespace skytape {

// The weights in massmap/networks/weights, which are built into the programs. DeepMass has none.
TensorFile load_shipped_model(ModelKind kind);

}  // namespace skytape
