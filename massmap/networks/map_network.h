#pragma once

#include "base/progress.h"
#include "massmap/networks/model_kind.h"
#include "massmap/networks/network_inputs.h"
#include "models/unet.h"

namespace skytape {

// A UNet that reads NetworkInputs. Its output is in units of NetworkInputs::error:
//   unrolled  a correction to the estimate, in steps that each recompute the likelihood gradient
//   deepmass  a correction from the estimate alone
//   variance  the logarithm of the estimate's squared error
class MapNetwork {
 public:
  MapNetwork(Context& context, ModelKind kind, std::vector<Index> widths, Index step_count,
             Random random);
  MapNetwork(Context& context, ModelKind kind, const TensorFile& file);

  // `shear` is the operator on the inputs' grid.
  Tensor operator()(const NetworkInputs& inputs, const FourierFilter& shear,
                    const Progress& progress = ignore_progress) const;

  const UNet& unet() const { return unet_; }
  void store(TensorFile& file) const;

 private:
  Tensor unroll(const NetworkInputs& inputs, const FourierFilter& shear,
                const Progress& progress) const;

  ModelKind kind_;
  UNet unet_;
  Index step_count_;
};

}  // namespace skytape
