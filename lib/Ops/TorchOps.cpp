#include "Ops/TorchOps.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

using llvm::StringRef;

namespace attnquant {
namespace {

struct Row {
  OpInfo Info;
  StringRef Names;
};

const Row Rows[] = {
    {{Op::Product, ".lc,.cr->.lr", 0, "matmul"}, "matmul linalg_matmul"},
    {{Op::Product, "blc,bcr->blr", 0, "bmm"}, "bmm"},
    {{Op::Product, "blc,bcr->blr", 1, "baddbmm"}, "baddbmm"},
    {{Op::Product, "lc,cr->lr", 0, "mm"}, "mm"},
    {{Op::Product, "lc,cr->lr", 0, "mm", 1}, "_int_mm _scaled_mm"},
    {{Op::Product, "lc,cr->lr", 1, "addmm"}, "addmm"},
    {{Op::Product, "lc,c->l", 0, "mv"}, "mv"},
    {{Op::Product, "lc,c->l", 1, "addmv", 1}, "addmv"},
    {{Op::Product, "?", 0, "vecdot"}, "linalg_vecdot"},
    {{Op::Product, "lc,cr->lr", 0, "multi_dot", 1},
     "linalg_multi_dot multi_dot chain_matmul"},
    {{Op::Product, "", 0, "einsum"}, "einsum"},
    {{Op::Product, "?", 0, "tensordot"}, "tensordot inner"},
    {{Op::Product, "?", 1, "addbmm"}, "addbmm"},
    {{Op::Attention, ".td", 0, "sdpa"},
     "scaled_dot_product_attention _scaled_dot_product_attention "
     "_scaled_dot_product_attention_math "
     "_scaled_dot_product_attention_math_for_mps "
     "_scaled_dot_product_flash_attention "
     "_scaled_dot_product_flash_attention_for_cpu "
     "_scaled_dot_product_efficient_attention "
     "_scaled_dot_product_cudnn_attention "
     "_scaled_dot_product_fused_attention_overrideable "
     "_triton_scaled_dot_attention"},
    {{Op::Attention, ".thd", 0, "sdpa"},
     "_flash_attention_forward _efficient_attention_forward"},
    {{Op::StockAttention, "", 0, "stock"},
     "nn::MultiheadAttention nn::Transformer nn::TransformerEncoder "
     "nn::TransformerDecoder nn::TransformerEncoderLayer "
     "nn::TransformerDecoderLayer multi_head_attention_forward "
     "_native_multi_head_attention _triton_multi_head_attention "
     "_transformer_encoder_layer_fwd _cudnn_attention_forward"},

    {{Op::Softmax},
     "softmax _softmax special_softmax _safe_softmax _masked_softmax softmin "
     "gumbel_softmax nn::Softmax nn::Softmin nn::Softmax2d"},
    {{Op::LogSoftmax},
     "log_softmax _log_softmax special_log_softmax nn::LogSoftmax"},
    {{Op::LogSumExp}, "logsumexp special_logsumexp"},
    {{Op::Exp}, "exp exp2"},
    {{Op::Sum}, "sum nansum"},
    {{Op::Reduce}, "mean nanmean amax amin max min"},
    {{Op::Reciprocal}, "reciprocal"},
    {{Op::Multiply}, "mul multiply"},
    {{Op::Divide}, "div divide true_divide"},
    {{Op::Elementwise},
     "add sub subtract rsub neg negative addcmul addcdiv lerp where maximum "
     "minimum masked_fill masked_scatter index_fill fill_diagonal tril triu "
     "index_add scatter scatter_add "
     "clamp clip clamp_min clamp_max nan_to_num abs pow square sqrt rsqrt log "
     "log1p tanh hardtanh relu leaky_relu elu gelu silu softplus "
     "threshold dropout alpha_dropout feature_dropout native_dropout dropout2d "
     "normalize layer_norm rms_norm batch_norm group_norm pad constant_pad_nd "
     "nn::Dropout nn::Dropout2d nn::Dropout3d nn::AlphaDropout nn::Tanh "
     "nn::Hardtanh nn::ReLU nn::LeakyReLU nn::ELU nn::GELU "
     "nn::SiLU nn::Softplus nn::LayerNorm nn::BatchNorm1d nn::BatchNorm2d "
     "nn::GroupNorm nn::InstanceNorm2d"},
    {{Op::Gate}, "sigmoid hardsigmoid nn::Sigmoid"},
    {{Op::Linear, "", 0, "linear"}, "nn::Linear"},
    {{Op::Linear, ".lc,rc->.lr", 0, "linear", 1}, "linear"},
    {{Op::Convolution, "", 0, "conv"},
     "conv1d conv2d conv3d nn::Conv1d nn::Conv2d nn::Conv3d"},
    {{Op::Convolution, "", 0, "conv_transpose"},
     "conv_transpose1d conv_transpose2d conv_transpose3d nn::ConvTranspose1d "
     "nn::ConvTranspose2d nn::ConvTranspose3d"},

    {{Op::Copy}, "contiguous clone detach alias toTensor nn::Identity"},
    {{Op::Cast},
     "to type_as toType cpu cuda pin_memory requires_grad set_requires_grad "
     "data data_ptr const_data_ptr mutable_data_ptr"},
    {{Op::Slice},
     "slice narrow chunk split split_with_sizes tensor_split index_select "
     "gather roll flip"},
    {{Op::Interleave}, "repeat_interleave"},
    {{Op::Index}, "index"},
    {{Op::Expand}, "expand expand_as broadcast_to repeat tile"},
    {{Op::Transpose}, "transpose swapaxes swapdims transpose_copy"},
    {{Op::SwapLast}, "mT mH adjoint"},
    {{Op::SwapLast, "lr"}, "t matrix_H t_copy"},
    {{Op::Permute}, "permute permute_copy numpy_T"},
    {{Op::MoveAxis}, "movedim moveaxis"},
    {{Op::Reshape}, "view reshape view_as reshape_as _unsafe_view"},
    {{Op::Flatten}, "flatten"},
    {{Op::Flatten, "", 0, "", 1}, "ravel"},
    {{Op::Unflatten}, "unflatten"},
    {{Op::Unsqueeze}, "unsqueeze"},
    {{Op::Squeeze}, "squeeze"},
    {{Op::Select}, "select unbind"},
    {{Op::Concat}, "cat concat concatenate"},
    {{Op::Stack}, "stack"},
    {{Op::Write}, "copy index_put index_copy slice_scatter"},

    {{Op::Object}, "register_module replace_module"},
    {{Op::Weight}, "register_parameter nn::weight"},
    {{Op::Constant}, "tensor scalar_tensor"},
    {{Op::Factory},
     "empty zeros ones full rand randn arange eye empty_like zeros_like "
     "ones_like full_like rand_like randn_like new_empty new_zeros new_ones "
     "new_full register_buffer zero fill"},
    {{Op::Test},
     "eq ne lt le gt ge isnan isinf isfinite isneginf any all logical_not "
     "logical_and logical_or argmax argmin argsort nonzero multinomial"},
    {{Op::Size}, "size sym_size sizes sym_sizes"},
    {{Op::Rank}, "dim ndimension"},
    {{Op::Scalar}, "item numel defined options dtype scalar_type device"},
};

const llvm::StringMap<OpInfo> &table() {
  static const llvm::StringMap<OpInfo> Table = [] {
    llvm::StringMap<OpInfo> All;
    for (const Row &R : Rows)
      for (StringRef Name : llvm::split(R.Names, ' '))
        All[Name] = R.Info;
    return All;
  }();
  return Table;
}

bool isWordCharacter(char C) { return llvm::isAlnum(C) || C == '_'; }

/// Whether Rest starts with a list of three arguments or more.
bool startsLongArgumentList(StringRef Rest) {
  Rest = Rest.ltrim();
  if (!Rest.starts_with("(") && !Rest.starts_with("<"))
    return false;
  return Rest.take_until([](char C) { return C == ';'; }).count(',') >= 2;
}

bool isTrigger(StringRef Word, StringRef Rest, OpSet Wanted) {
  if (Word.ends_with("_quantizer") || Word.ends_with("_quantizers") ||
      (isNamedLikeAttention(Word) && startsLongArgumentList(Rest)))
    return true;
  Word.consume_back("Impl");
  return contains(Wanted, lookupOp(Word).Kind) ||
         contains(Wanted, lookupOp(("nn::" + Word).str()).Kind);
}

} // namespace

OpInfo lookupOp(StringRef Name) {
  OpInfo::Targets Target = Name.consume_back("_outf")  ? OpInfo::Last
                           : Name.consume_back("_out") ? OpInfo::First
                           : Name.consume_back("_")    ? OpInfo::Self
                                                       : OpInfo::Fresh;
  Name.consume_back("_symint");
  OpInfo Info = table().lookup(Name);
  Info.Target = Target;
  Info.Since |= Target == OpInfo::Last;
  return Info;
}

bool isNamedLikeAttention(StringRef Function) {
  auto Has = [&](StringRef Word) {
    return Function.contains_insensitive(Word);
  };
  return llvm::any_of(std::array{"attention", "attn", "sdpa", "mha"}, Has) &&
         llvm::none_of(std::array{"mask", "bias", "metadata", "backward"},
                       [&](StringRef Word) {
                         return Function.ends_with_insensitive(Word);
                       });
}

bool isQuantizerType(StringRef Name) {
  return llvm::is_contained({"TensorQuantizer", "LayerQuantizers",
                             "StockQuantizers", "MhaQuantizers"},
                            Name);
}

bool mayHoldAttention(StringRef Text, OpSet Wanted) {
  // A softmax or a stock layer alone needs no graph, but its file must be read.
  if (contains(Wanted, Op::Attention))
    Wanted |= AttentionOps;
  while (!(Text = Text.drop_until(isWordCharacter)).empty()) {
    StringRef Word = Text.take_while(isWordCharacter);
    Text = Text.drop_front(Word.size());
    if (isTrigger(Word, Text, Wanted))
      return true;
  }
  return false;
}

} // namespace attnquant
