#include "massmap/catalogue/noise_regions.h"

#include <algorithm>
#include <cmath>

namespace skytape {
namespace {

class NoiseTree {
 public:
  NoiseTree(std::span<const VarianceSum> cells, Index height, Index width)
      : stride_(width + 1), summed_area_((height + 1) * stride_) {
    for (Index y = 0; y < height; ++y) {
      VarianceSum row;
      for (Index x = 0; x < width; ++x) {
        row = row + cells[y * width + x];
        summed_area_[(y + 1) * stride_ + x + 1] = summed_area_[y * stride_ + x + 1] + row;
      }
    }
    const double mean_ratio = summed_area_.back().get_ratio();
    min_ratio_ = kMinRelativeRatio * mean_ratio;
    grow_subtree({{0, 0}, {width, height}}, mean_ratio);
  }

  std::vector<NoiseRegion> release_leaves() { return std::move(leaves_); }

 private:
  static constexpr double kSplitPenalty = 10;     // in log-likelihood: 4.5 sigma
  static constexpr double kMinLeafCount = 24;     // of galaxies, for a separate estimate
  static constexpr double kMinSearchCount = 400;  // for a search below an insignificant split
  static constexpr double kMinRelativeRatio = 0.04;

  struct Split {
    int axis = 0;
    Index position = 0;
  };

  VarianceSum sum_box(const CellBox& box) const {
    const VarianceSum* top = &summed_area_[box.first[1] * stride_];
    const VarianceSum* bottom = &summed_area_[box.last[1] * stride_];
    return (bottom[box.last[0]] - bottom[box.first[0]]) - (top[box.last[0]] - top[box.first[0]]);
  }

  static std::array<CellBox, 2> split_box(const CellBox& box, Split split) {
    std::array halves{box, box};
    halves[0].last[split.axis] = halves[1].first[split.axis] = split.position;
    return halves;
  }

  double clamp_ratio(VarianceSum sum) const { return std::max(min_ratio_, sum.get_ratio()); }

  // Bisects the longer axis.
  static Split find_middle_split(const CellBox& box) {
    const int axis = box.last[0] - box.first[0] >= box.last[1] - box.first[1] ? 0 : 1;
    return {axis, (box.first[axis] + box.last[axis]) / 2};
  }

  // The split with the largest chi-square.
  Split find_best_split(const CellBox& box, VarianceSum total) const {
    const double ratio = total.get_ratio();
    Split best = find_middle_split(box);
    double best_score = 0;
    for (int axis = 0; axis < 2; ++axis) {
      for (CellBox prefix = box; --prefix.last[axis] > box.first[axis];) {
        const VarianceSum sum = sum_box(prefix);
        const double other_count = total.galaxy_count - sum.galaxy_count;
        if (std::min(sum.galaxy_count, other_count) < kMinLeafCount) continue;
        const double score =
            square(sum.ratio_sum - ratio * sum.galaxy_count) / (sum.galaxy_count * other_count);
        if (score <= best_score) continue;
        best_score = score;
        best = {axis, prefix.last[axis]};
      }
    }
    return best;
  }

  // The gain in Gamma log-likelihood minus the penalty, or 0 if one half is too small to estimate.
  double compute_gain(const CellBox& box, Split split, VarianceSum total) const {
    const VarianceSum first = sum_box(split_box(box, split)[0]);
    const VarianceSum second = total - first;
    if (std::min(first.galaxy_count, second.galaxy_count) < kMinLeafCount) return 0;
    const double ratio = clamp_ratio(total);
    return first.galaxy_count * std::log(ratio / clamp_ratio(first)) +
           second.galaxy_count * std::log(ratio / clamp_ratio(second)) - kSplitPenalty;
  }

  // Appends the leaves of the pruned subtree, and returns its total gain.
  double grow_subtree(const CellBox& box, double parent_ratio) {
    const VarianceSum total = sum_box(box);
    const double ratio = total.galaxy_count < kMinLeafCount ? parent_ratio : clamp_ratio(total);
    const std::size_t leaf_count = leaves_.size();
    const bool is_one_cell = box.last[0] - box.first[0] == 1 && box.last[1] - box.first[1] == 1;
    if (!is_one_cell && total.galaxy_count >= 2 * kMinLeafCount) {
      Split split = find_best_split(box, total);
      double gain = compute_gain(box, split, total);
      if (gain > 0 || total.galaxy_count >= kMinSearchCount) {
        if (gain <= 0) {  // patches such as a chequerboard's show only in smaller boxes
          split = find_middle_split(box);
          gain = compute_gain(box, split, total);
        }
        for (const CellBox& half : split_box(box, split)) gain += grow_subtree(half, ratio);
        if (gain > 0) return gain;
      }
    }
    leaves_.resize(leaf_count);
    leaves_.push_back({box, ratio});
    return 0;
  }

  Index stride_;
  std::vector<VarianceSum> summed_area_;
  double min_ratio_ = 0;
  std::vector<NoiseRegion> leaves_;
};

}  // namespace

std::vector<NoiseRegion> find_noise_regions(std::span<const VarianceSum> cells, Index height,
                                            Index width) {
  return NoiseTree(cells, height, width).release_leaves();
}

}  // namespace skytape
