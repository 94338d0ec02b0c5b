#pragma once

// Element-wise ops and reductions. An item is one index of the first axis. `factors` arguments are
// constants and get no gradient.

#include "autograd/tensor.h"

namespace skytape {

Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(float factor, const Tensor& x);

Tensor leaky_relu(const Tensor& x, float slope);

// Multiplies x by `factors`, which are broadcast along its leading axes.
Tensor multiply(const Tensor& factors, const Tensor& x);

// Multiplies every plane of [n, planes, h, w] by [g, h, w] factors; item i takes factors i % g.
Tensor multiply_planes(const Tensor& factors, const Tensor& x);

// y[i] = factors[i] · x[i] for each item i.
Tensor scale_items(const Tensor& factors, const Tensor& x);

// The next five ops are not differentiable.

Tensor divide_items(const Tensor& x, const Tensor& divisors);

// Clamps negative values to zero.
Tensor compute_square_root(const Tensor& x);

// Repeats the items of x cyclically, up to `item_count`.
Tensor repeat_items(const Tensor& x, Index item_count);

// Crops, or pads with zeros, the last two axes about their centre.
Tensor resize_about_centre(const Tensor& x, Index height, Index width);

// The mean of each item: [n].
Tensor compute_item_means(const Tensor& x);

Tensor subtract_item_means(const Tensor& x);

Tensor mean_square(const Tensor& x);

// The mean of factors · (log v + error² / v), which is minimised by v = mean squared error.
// Only the log-variance gets a gradient.
Tensor variance_loss(const Tensor& log_variance, const Tensor& error, const Tensor& factors);

}  // namespace skytape
