#include "support.h"

#include <ftw.h>

#ifndef ATTNQUANT_PREBUILT_KERNELS
#include <hwy/targets.h>
#endif

namespace attnquant::test {

Recipe recipe_for_all(const std::string& cfg) {
  return Recipe::parse("quant_cfg: [{quantizer_name: '*', cfg: " + cfg + "}]");
}

Single::Single(
    const std::string& cfg,
    const std::vector<Tensor>& batches,
    const std::string& layout) {
  quantize(*this, recipe_for_all(cfg), [&] {
    for (const Tensor& batch : batches) {
      quantizer(batch, layout);
    }
  });
}

AttentionImpl::AttentionImpl() {
  reset();
}

void AttentionImpl::reset() {
  q_bmm_quantizer.attach(*this, "q_bmm_quantizer");
  k_bmm_quantizer.attach(*this, "k_bmm_quantizer");
  v_bmm_quantizer.attach(*this, "v_bmm_quantizer");
  qkv = register_module("qkv", torch::nn::Linear(32, 96));
}

Tensor AttentionImpl::forward(const Tensor& x) {
  const std::vector<Tensor> parts =
      qkv(x).unflatten(-1, {3, 2, 16}).permute({2, 0, 3, 1, 4}).unbind();
  const Tensor scores =
      q_bmm_quantizer(parts[0]).matmul(k_bmm_quantizer(parts[1]).mT()) / 4;
  return x + scores.softmax(-1)
                 .matmul(v_bmm_quantizer(parts[2]))
                 .transpose(1, 2)
                 .flatten(2);
}

Model::Model() {
  reset();
}

void Model::reset() {
  a = register_module("a", std::make_shared<AttentionImpl>());
  b = register_module("b", std::make_shared<AttentionImpl>());
}

Tensor Model::forward(const Tensor& x) {
  return b->forward(a->forward(x));
}

void Model::calibrate(const Recipe& recipe, const Tensor& x) {
  quantize(*this, recipe, [&] { forward(x); });
}

Test::Test()
    : folder_(
          std::filesystem::temp_directory_path() /
          ("attnquant test " + std::to_string(getpid()))) {
  torch::manual_seed(0);
  std::filesystem::create_directory(folder_);
}

Test::~Test() {
  remove_folder(folder_);
}

std::filesystem::path Test::path(const std::string& name) const {
  return folder_ / name;
}

std::filesystem::path Test::write(
    const std::string& name, const std::string& text) const {
  std::ofstream(path(name), std::ios::binary) << text;
  return path(name);
}

std::string read(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

void remove_folder(const std::filesystem::path& folder) {
  const auto remove = [](const char* path, const struct stat*, int, FTW*) {
    return std::remove(path);
  };
  nftw(folder.c_str(), remove, /*nopenfd=*/8, FTW_DEPTH | FTW_PHYS);
}

Tensor from_hex(
    const std::string& hex,
    const std::string& dtype,
    const std::vector<int64_t>& shape) {
  const bool wide = dtype == "float32";
  const size_t digits = wide ? 8 : 4;
  std::vector<int64_t> bits;
  for (size_t i = 0; i < hex.size(); i += digits) {
    bits.push_back(std::stoll(hex.substr(i, digits), nullptr, 16));
  }
  const auto half = dtype == "float16" ? at::kHalf : at::kBFloat16;
  return at::tensor(bits)
      .to(wide ? at::kInt : at::kShort)
      .view(wide ? at::kFloat : half)
      .reshape(shape);
}

Tensor for_aten(const Tensor& x) {
  return x.neg()._neg_view();
}

void on_every_path(const std::function<void(const PutOnPath&)>& check) {
#ifdef ATTNQUANT_PREBUILT_KERNELS
  check([](const Tensor& x) { return x; });
#else
  for (int64_t rest = hwy::SupportedTargets(); rest != 0; rest &= rest - 1) {
    const int64_t target = rest & -rest;
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check([](const Tensor& x) { return x; });
    hwy::SetSupportedTargetsForTest(0);
  }
#endif
  {
    SCOPED_TRACE("ATen");
    check(for_aten);
  }
  if (torch::cuda::is_available()) {
    SCOPED_TRACE("CUDA");
    check([](const Tensor& x) { return x.cuda(); });
  }
}

testing::AssertionResult same_bits(
    const Tensor& actual, const Tensor& expected) {
  if (!actual.defined() || actual.sizes() != expected.sizes() ||
      actual.dtype() != expected.dtype()) {
    return testing::AssertionFailure()
           << actual.toString()
           << (actual.defined() ? actual.sizes() : at::IntArrayRef())
           << " is not " << expected.toString() << expected.sizes();
  }
  const Tensor a = actual.detach().cpu().to(torch::kDouble).flatten();
  const Tensor e = expected.detach().cpu().to(torch::kDouble).flatten();
  const Tensor differs =
      ((a != e) | (a.signbit() != e.signbit())) & ~(a.isnan() & e.isnan());
  if (!differs.any().item<bool>()) {
    return testing::AssertionSuccess();
  }
  const int64_t first = differs.nonzero()[0].item<int64_t>();
  return testing::AssertionFailure()
         << differs.sum().item<int64_t>() << " values differ; at " << first
         << ", " << a[first].item<double>() << " is not "
         << e[first].item<double>();
}

testing::AssertionResult contains(
    const std::string& text, const std::vector<std::string>& parts) {
  for (const std::string& part : parts) {
    if (text.find(part) == std::string::npos) {
      return testing::AssertionFailure()
             << '"' << text << "\" lacks \"" << part << '"';
    }
  }
  return testing::AssertionSuccess();
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const c10::Error& error) {
    return error.what();
  }
  return "";
}

std::string warnings_of(const std::function<void()>& action) {
  struct Handler : c10::WarningHandler {
    void process(const c10::Warning& warning) override {
      text += warning.msg() + "\n";
    }
    std::string text;
  } handler;
  const c10::WarningUtils::WarningHandlerGuard guard(&handler);
  action();
  return handler.text;
}

} // namespace attnquant::test
