#pragma once

#include "massmap/linear/kaiser_squires.h"
#include "massmap/methods/method.h"

namespace skytape {

// One method, set up for one survey's mask and noise.
class Reconstructor {
 public:
  // The surveys must outlive this. Only unrolled, deepmass, pnp and wiener take several.
  Reconstructor(Context& context, std::span<const ShearMaps> surveys, const MethodOptions& options);
  Reconstructor(Context& context, const ShearMaps& survey, const MethodOptions& options)
      : Reconstructor(context, std::span(&survey, 1), options) {}
  Reconstructor(const Reconstructor&) = delete;
  Reconstructor& operator=(const Reconstructor&) = delete;
  ~Reconstructor() = default;

  // Takes the arguments of ShearField::load.
  void load(const auto&... shear) {
    prior_.invalidate();
    field_.load(shear...);
  }

  // How many of `map_count` maps to load at a time.
  Index choose_batch_size(Index map_count) const;

  const MethodOptions& options() const { return options_; }
  const ShearField& field() const { return field_; }
  GaussianPrior& prior() { return prior_; }
  Method& method() { return *method_; }

  const KaiserSquires& get_kaiser_squires();

 private:
  MethodOptions options_;
  ShearField field_;
  GaussianPrior prior_;
  std::unique_ptr<Method> method_;
  std::optional<KaiserSquires> kaiser_squires_;
};

}  // namespace skytape
