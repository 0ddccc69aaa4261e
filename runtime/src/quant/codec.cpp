#include "quant/codec.h"

#include "backend/aten/arithmetic.h"
#include "backend/aten/packing.h"
#include "base/error.h"
#include "scheme/exact_tokens.h"

namespace attnquant::detail {
namespace {

at::Tensor dynamic_bias(
    const at::Tensor& x, const Groups& groups, Bias::Method method) {
  if (method == Bias::Method::kMaxMin) {
    return middle(groups.reduce(x, at::amax, 0), groups.reduce(x, at::amin, 0))
        .to(at::kFloat);
  }
  const auto mean = [](const at::Tensor& t, at::IntArrayRef axes, bool keep) {
    return t.mean(axes, keep);
  };
  return groups.reduce(x, mean, 0).to(at::kFloat);
}

at::Tensor tensor_scale_for(const Grid& grid, const at::Tensor& amax) {
  return divide(amax, grid.two_level_divisor()).reshape({});
}

bool refuses_negatives(const Config& cfg) {
  return cfg.is_unsigned && !cfg.qscheme;
}

/// A view that was valid on the input stays valid.
at::Tensor with_strides_of(const at::Tensor& x, at::Tensor y) {
  return y.strides() == x.strides() || !x.is_non_overlapping_and_dense()
             ? std::move(y)
             : at::empty_like(x).copy_(y);
}

/// Whether a table broadcasts against the tensor as it is.
bool broadcasts(const Groups& groups) {
  for (int64_t axis = 0; axis < groups.rank(); ++axis) {
    if (groups.extents[axis] > 1 && groups.shape[axis] > 1) {
      return false;
    }
  }
  return true;
}

at::Tensor tokens_of(
    const at::Tensor& table, int64_t first, const at::Tensor& values) {
  const bool is_whole =
      !table.defined() || table.dim() < 2 ||
      (first == 0 && table.size(kTokenAxis) <= values.size(kTokenAxis));
  return is_whole ? table
                  : table.narrow(kTokenAxis, first, values.size(kTokenAxis));
}

} // namespace

/// One tensor on its way through the steps.
class Codec::Pass {
 public:
  Pass(const Codec& codec, const at::Tensor& values, int64_t head_axes)
      : Pass(
            codec.on(values.device()),
            values.sizes(),
            values.scalar_type(),
            head_axes) {}

  /// `sizes` outlives this.
  Pass(
      const Codec& codec,
      at::IntArrayRef sizes,
      at::ScalarType type,
      int64_t head_axes)
      : cfg_(codec.cfg_),
        scheme_(codec.scheme_),
        grid_(scheme_.grid),
        codec_(codec),
        groups_(Groups::of_scales(cfg_, sizes)),
        scales_(&codec.scales_),
        tensor_scale_(&codec.tensor_scale_),
        bias_(&codec.statistics_.bias),
        type_(type),
        working_type_(working_type(cfg_, type)) {
    if (scales_->from_grid.defined()) {
      groups_.check(scales_->from_grid, "range");
    }
    if (cfg_.rotate) {
      rotation_groups_ = Groups::of_rotation(*cfg_.rotate, sizes);
    }
    if (cfg_.bias) {
      bias_groups_ = Groups::of_bias(*cfg_.bias, sizes, head_axes);
      if (bias_->defined()) {
        bias_groups_->check(*bias_, "bias");
      }
    }
  }

  /// Empty if a statistic spans rows.
  std::optional<RowWork> as_rows(Packing packing) const {
    const bool is_static = scales_->from_grid.defined();
    if (!(is_static ? broadcasts(groups_) : groups_.are_rows()) ||
        (cfg_.bias && cfg_.bias->dynamic) ||
        (!is_static && grid_.has_two_levels() && !tensor_scale_->defined())) {
      return std::nullopt;
    }
    return RowWork{
        grid_,
        packing,
        is_static ? 0 : groups_.extents.back(),
        *scales_,
        *tensor_scale_,
        *bias_,
        codec_.statistics_.balance,
        rotation_groups_ ? rotation_groups_->extents.back() : 0,
        scheme_.rotates_back,
        working_type_ != type_,
        scheme_.exact_bits};
  }

  /// All the steps at once, if the back end can.
  RowOutcome run_rows(const RowOperands& operands, Packing packing = {}) const {
    const std::optional<RowWork> work = as_rows(packing);
    const bool checks_sign = operands.in && refuses_negatives(cfg_);
    return work && !checks_sign
               ? Backend::of(operands.values()).run_rows(*work, operands)
               : RowOutcome::kDeclined;
  }

  /// The steps before rounding. `output` is from the back end.
  void begin(const at::Tensor& x, const Backend& backend, at::Tensor output) {
    backend_ = &backend;
    output_ = std::move(output);
    value_ = &x;
    if (working_type_ != x.scalar_type()) {
      output_ = x.to(working_type_);
      value_ = &output_;
    }
    if (cfg_.balance) {
      output_ = *value_ * balance();
      value_ = &output_;
    }
    rotate();
    if (cfg_.bias && cfg_.bias->dynamic && bias_groups_) {
      own_bias_ = dynamic_bias(*value_, *bias_groups_, cfg_.bias->method);
      bias_ = &own_bias_;
      // ModelOpt takes the range before it subtracts a dynamic bias.
      if (!scheme_.has_dynamic_blocks) {
        measure();
      }
    }
    shift(-1);
    check_sign(*value_, cfg_);
  }

  /// Takes dynamic scales from the value as it is now, unless it has some.
  const Scales& measure() {
    if (scales_->from_grid.defined()) {
      return *scales_;
    }
    const at::Tensor& x = *value_;
    if (cfg_.qscheme) {
      own_scales_ = scales_for_extremes(
          grid_,
          groups_.reduce(x, at::amin, kInfinity).to(at::kFloat),
          groups_.reduce(x, at::amax, -kInfinity).to(at::kFloat));
    } else if (grid_.levels) {
      own_scales_ = fit_levels(grid_, x, groups_);
    } else if (grid_.signed_scale) {
      range_ = signed_extreme(x, groups_);
      own_scales_ = scales_for_range(grid_, range_, {});
    } else {
      range_ = backend_->absmax(x, groups_, grid_.skips_nan(), {});
      own_scales_ = backend_->make_scales(grid_, range_, tensor_scale());
    }
    scales_ = &own_scales_;
    return own_scales_;
  }

  /// Where the value is not clipped. Undefined if that is everywhere.
  at::Tensor unclipped() {
    if (grid_.scale_format == ScaleFormat::kE8M0 || grid_.levels) {
      return {};
    }
    const Scales& scales = measure();
    const at::Tensor x = value_->to(at::kFloat);
    if (cfg_.qscheme) {
      const at::Tensor q = (x * groups_.spread(scales.to_grid)).round() +
                           groups_.spread(scales.zero_point);
      return (q >= grid_.lo) & (q <= grid_.hi);
    }
    const at::Tensor& amax = codec_.statistics_.amax;
    return x.abs() <= groups_.spread(amax.defined() ? amax : range_.abs());
  }

  void round() {
    if (scales_->from_grid.defined() ||
        !backend_->measure_and_quantize(
            *value_, groups_, grid_, tensor_scale(), output_)) {
      const Scales& scales = measure();
      backend_->quantize(*value_, groups_, grid_, scales, output_);
    }
    value_ = &output_;
  }

  /// The half of `round` that storage takes before it packs.
  at::Tensor points() {
    const Scales& scales = measure();
    return to_grid(*value_, groups_, grid_, scales);
  }

  /// The other half.
  void begin_at_points(const at::Tensor& points) {
    backend_ = &Backend::aten();
    output_ =
        narrowed(from_grid(points, groups_, grid_, *scales_), working_type_);
    value_ = &output_;
  }

  /// The steps after rounding.
  at::Tensor finish() {
    shift(+1);
    if (scheme_.rotates_back) {
      rotate();
    }
    if (cfg_.balance) {
      output_.div_(balance());
    }
    return type_ == working_type_ ? std::move(output_)
                                  : narrowed(output_, type_);
  }

  /// Takes the scales that are stored with some codes, as tables.
  void read_scales(
      const at::Tensor& scale, const at::Tensor& zero_point, Packing packing) {
    own_scales_ = {
        .from_grid = scales_->from_grid, .zero_point = scales_->zero_point};
    if (scale.defined()) {
      own_scales_.from_grid =
          factor_of(grid_, unpack_scales(scale, grid_), *tensor_scale_);
    }
    if (zero_point.defined()) {
      own_scales_.zero_point = unpack(
          at::atleast_1d(zero_point),
          groups_.shape.back(),
          grid_,
          {packing.zero_point_bits});
    } else if (cfg_.qscheme && !own_scales_.zero_point.defined()) {
      own_scales_.zero_point =
          at::full_like(own_scales_.from_grid, grid_.middle);
    }
    scales_ = &own_scales_;
  }

  const at::Tensor& tensor_scale() {
    if (grid_.has_two_levels() && !tensor_scale_->defined()) {
      const at::Tensor amax = backend_->absmax(
          *value_, Groups(groups_.sizes), /*skip_nan=*/true, {});
      use_tensor_scale(tensor_scale_for(grid_, amax));
    }
    return *tensor_scale_;
  }

  void use_tensor_scale(const at::Tensor& scale) {
    if (scale.defined()) {
      own_tensor_scale_ = scale;
      tensor_scale_ = &own_tensor_scale_;
    }
  }

  const at::Tensor& value() const {
    return *value_;
  }

 private:
  /// A table may have more axes of 1 than the values.
  at::Tensor balance() const {
    const at::Tensor& table = codec_.statistics_.balance;
    return bias_groups_ ? bias_groups_->spread(table) : table;
  }

  void rotate() {
    if (rotation_groups_) {
      backend_->hadamard(*value_, *rotation_groups_, output_);
      value_ = &output_;
    }
  }

  void shift(float sign) {
    if (bias_groups_) {
      backend_->shift(*value_, *bias_groups_, *bias_, sign, output_);
      value_ = &output_;
    }
  }

  const Config& cfg_;
  const Scheme& scheme_;
  const Grid& grid_;
  const Codec& codec_;
  const Groups groups_;
  std::optional<Groups> rotation_groups_;
  std::optional<Groups> bias_groups_;
  // Each is the codec's, or else the one below.
  const Scales* scales_;
  const at::Tensor* tensor_scale_;
  const at::Tensor* bias_;
  Scales own_scales_;
  at::Tensor own_tensor_scale_;
  at::Tensor own_bias_;
  at::Tensor range_;
  const at::ScalarType type_;
  const at::ScalarType working_type_;
  const Backend* backend_ = nullptr;
  const at::Tensor* value_ = nullptr;
  at::Tensor output_;
};

Codec::Codec(Config cfg, Statistics statistics)
    : cfg_(std::move(cfg)), scheme_(cfg_), statistics_(std::move(statistics)) {
  Statistics& s = statistics_;
  const auto fix = [&](at::Tensor& table, double value) {
    if (!table.defined()) {
      table =
          at::full({}, value, s.bias.defined() ? s.bias.options() : at::kFloat);
    }
  };
  if (scheme_.constant_amax) {
    fix(s.amax, *scheme_.constant_amax);
  } else if (cfg_.qscheme && cfg_.qscheme->scale) {
    fix(s.scale, *cfg_.qscheme->scale);
    fix(s.zero_point, static_cast<double>(cfg_.qscheme->zero_point));
  }
  if (grid().has_two_levels() && s.amax.defined()) {
    tensor_scale_ = tensor_scale_for(grid(), s.amax.max());
  }
  if (!scheme_.has_dynamic_scales && !scheme_.has_derived_scale) {
    scales_ = cfg_.qscheme ? affine_scales(s.scale, s.zero_point)
                           : scales_for_range(grid(), s.amax, tensor_scale_);
  }
  for (const StatisticKey& key : statistic_keys()) {
    if (const at::Tensor& table = s.*key.member; table.defined()) {
      device_ = table.device();
    }
  }
  if (scheme_.exact_bits > 0) {
    for_exact_tokens_ = std::make_unique<Codec>(
        Config{
            .num_bits = scheme_.exact_bits,
            .blocks = Blocks{.sizes = {{-1, kWholeAxis}}, .dynamic = true},
            .bias = cfg_.bias,
            .rotate = cfg_.rotate,
            .balance = cfg_.balance},
        Statistics{.bias = s.bias, .balance = s.balance});
  }
}

at::Tensor Codec::amax() const {
  const Statistics& s = statistics_;
  if (s.max_val.defined()) {
    return s.min_val.abs().maximum(s.max_val.abs());
  }
  if (s.scale.defined()) {
    return (grid().hi - s.zero_point).maximum(s.zero_point - grid().lo) *
           s.scale;
  }
  return s.amax;
}

const Codec& Codec::on(c10::Device device) const {
  if (!device_ || *device_ == device) {
    return *this;
  }
  const std::lock_guard lock(copies_mutex_);
  for (const auto& copy : copies_) {
    if (copy->device_ == device) {
      return *copy;
    }
  }
  Statistics moved = statistics_;
  for (const StatisticKey& key : statistic_keys()) {
    if (at::Tensor& table = moved.*key.member; table.defined()) {
      table = table.to(device);
    }
  }
  return *copies_.emplace_back(std::make_unique<Codec>(cfg_, std::move(moved)));
}

bool Codec::matches(const Codec& other) const {
  const auto equal = [](const at::Tensor& a, const at::Tensor& b) {
    return a.defined() == b.defined() &&
           (!a.defined() || a.flatten().equal(b.flatten().to(a.device())));
  };
  return this == &other ||
         (cfg_ == other.cfg_ &&
          equal(scales_.from_grid, other.scales_.from_grid) &&
          equal(scales_.zero_point, other.scales_.zero_point) &&
          equal(tensor_scale_, other.tensor_scale_) &&
          equal(statistics_.bias, other.statistics_.bias) &&
          equal(statistics_.balance, other.statistics_.balance));
}

at::ScalarType Codec::working_type(const Config& cfg, at::ScalarType input) {
  // A rotation spreads an offset over all channels, and 16 bits would then lose
  // what varies before the bias is subtracted.
  const bool needs_float = cfg.bias && cfg.rotate && cfg.rotate->rotate_back;
  return needs_float && c10::elementSize(input) == 2 ? at::kFloat : input;
}

at::Tensor Codec::round(
    const at::Tensor& x,
    int64_t head_axes,
    const at::Tensor& offered,
    at::Tensor* unclipped) const {
  Pass pass(*this, x, head_axes);
  const Backend& backend = Backend::of(x);
  at::Tensor output = backend.make_output(x, offered);
  // A few steps are quicker where the values lie.
  if (cfg_.rotate && (cfg_.bias || scheme_.rotates_back) && !unclipped &&
      pass.run_rows({&x, &output}) != RowOutcome::kDeclined) {
    return output;
  }
  pass.begin(x, backend, std::move(output));
  if (unclipped) {
    *unclipped = pass.unclipped();
  }
  pass.round();
  return with_strides_of(x, pass.finish());
}

Codec::Prepared Codec::prepare(const at::Tensor& x, int64_t head_axes) const {
  Pass pass(*this, x, head_axes);
  const Backend& backend = Backend::of(x);
  pass.begin(x, backend, backend.make_output(x, {}));
  const Scales& scales = pass.measure();
  return {pass.value(), scales};
}

void Codec::require_codes() const {
  if (scheme_.code_bits > 8) {
    fail("codes are for formats of up to 8 bits, not {}", scheme_.code_bits);
  }
  if (cfg_.bias && cfg_.bias->dynamic) {
    fail("codes cannot carry a dynamic bias; use a static one");
  }
  if (grid().has_two_levels() && !scheme_.has_dynamic_scales) {
    fail("codes with e4m3 block scales need 'type: dynamic' in block_sizes");
  }
}

at::Tensor Codec::encode(
    const at::Tensor& x,
    CodeLayout& layout,
    const Codes& codes,
    int64_t first_token) const {
  Pass pass(*this, x, layout.head_axes);
  if (pass.run_rows({&x, nullptr, &codes, first_token}, layout.packing) ==
      RowOutcome::kDone) {
    return {};
  }
  pass.begin(x, Backend::aten(), {});
  const at::Tensor points = pass.points();
  const auto write = [&](const at::Tensor& plane, const at::Tensor& entries) {
    tokens_of(plane, first_token, x).view(entries.scalar_type()).copy_(entries);
  };
  write(codes.bytes, pack(points, grid(), layout.packing));
  at::Tensor is_nan = points.isnan();
  if (scheme_.has_dynamic_scales) {
    const Scales& scales = pass.measure();
    write(codes.scale, pack_scales(scales.stored, grid()));
    if (codes.zero_point.defined()) {
      write(
          codes.zero_point,
          pack(scales.zero_point, grid(), {layout.packing.zero_point_bits})
              .narrow(-1, 0, codes.zero_point.size(-1)));
    }
    if (cfg_.qscheme) {
      is_nan |= Groups::of_scales(cfg_, x.sizes())
                    .spread(~(scales.stored + scales.zero_point).isfinite());
    }
    layout.tensor_scale = cfg_.dynamic ? pass.tensor_scale() : at::Tensor();
  }
  return x.is_cpu() && !is_nan.any().item<bool>() ? at::Tensor() : is_nan;
}

void Codec::decode(
    const Codes& codes,
    const CodeLayout& layout,
    const at::Tensor& out,
    int64_t first_token) const {
  Pass pass(*this, out, layout.head_axes);
  pass.use_tensor_scale(layout.tensor_scale);
  const auto try_rows = [&] {
    return pass.run_rows(
               {nullptr, &out, &codes, first_token}, layout.packing) !=
           RowOutcome::kDeclined;
  };
  if (scheme_.has_dynamic_scales && try_rows()) {
    return;
  }
  pass.read_scales(
      tokens_of(codes.scale, first_token, out),
      tokens_of(codes.zero_point, first_token, out),
      layout.packing);
  if (try_rows()) {
    return;
  }
  pass.begin_at_points(unpack(
      tokens_of(codes.bytes, first_token, out),
      out.size(-1),
      grid(),
      layout.packing));
  out.copy_(pass.finish());
}

std::optional<RowWork> Codec::as_rows(
    at::IntArrayRef sizes,
    at::ScalarType type,
    const CodeLayout& layout) const {
  return Pass(*this, sizes, type, layout.head_axes).as_rows(layout.packing);
}

at::Tensor hadamard(const at::Tensor& x, const Rotation& rotation) {
  const Backend& backend = Backend::of(x);
  at::Tensor output = backend.make_output(x, {});
  backend.hadamard(x, Groups::of_rotation(rotation, x.sizes()), output);
  return with_strides_of(x, std::move(output));
}

void check_sign(const at::Tensor& x, const Config& cfg) {
  if (refuses_negatives(cfg)) {
    refuse_if(
        x.amin() < 0,
        "an unsigned format got a negative value; for a zero point, use "
        "'qscheme: affine'");
  }
}

} // namespace attnquant::detail
