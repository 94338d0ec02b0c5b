#include "models/training_result.h"

#include <numeric>

#include "base/text.h"

namespace skytape {
namespace {

// The mean loss in each of at most 200 ranges of steps.
Curve compute_loss_curve(const std::vector<float>& losses) {
  const Index step_count = std::ssize(losses);
  const Index point_count = std::min<Index>(step_count, 200);
  Curve curve;
  for (Index i = 0; i < point_count; ++i) {
    const Index first = step_count * i / point_count;
    const Index last = step_count * (i + 1) / point_count;
    curve.x.push_back(static_cast<double>(last));
    curve.y.push_back(std::accumulate(losses.begin() + first, losses.begin() + last, 0.0) /
                      static_cast<double>(last - first));
  }
  return curve;
}

}  // namespace

void TrainingResult::write(const std::string& path, const Record& header) const {
  TensorFile file = model;
  for (const auto& [keyword, value] : header) {
    file.metadata[to_lower_case(keyword)] = to_exact_string(value);
  }
  write_safetensors(path, file);
}

Record TrainingResult::summarise() const {
  const Curve curve = compute_loss_curve(losses);
  return {{"steps", std::ssize(losses)},
          {"first_loss", curve.y.front()},
          {"final_loss", curve.y.back()}};
}

LinePlot plot_losses(const std::vector<float>& losses) {
  return {"Training loss", "step", "loss", {compute_loss_curve(losses)}, false, true};
}

}  // namespace skytape
