// What a quantizer belongs to: an object, or a function.
#pragma once

#include <attnquant/caller.h>

#include <memory>
#include <type_traits>
#include <typeinfo>

namespace torch::nn {
class Module;
} // namespace torch::nn

namespace attnquant::detail {

struct Owner {
  /// Null unless it is one.
  torch::nn::Module* module = nullptr;
  /// One of these two is null.
  const std::type_info* type = nullptr;
  const char* function = nullptr;
  Caller declared = {};
};

template <typename Object>
Owner owner_of([[maybe_unused]] Object& object, Caller declared = {}) {
  if constexpr (std::is_same_v<Object, Owner>) {
    return object;
  } else if constexpr (std::is_base_of_v<torch::nn::Module, Object>) {
    // Only this kind of cast reaches a private base.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wold-style-cast"
    auto* module = (torch::nn::Module*)std::addressof(object);
#pragma GCC diagnostic pop
    return {module, &typeid(Object), nullptr, declared};
  } else {
    return {nullptr, &typeid(Object), nullptr, declared};
  }
}

/// What `Maker::make` returns. It is made when the program is loaded, or at its
/// first use if that comes earlier, and is never destroyed.
template <typename Maker>
class AtLoad {
 public:
  static const auto& get() {
    static_cast<void>(&kLoader);
    static const auto* const made = new auto(Maker::make());
    return *made;
  }

 private:
  struct Loader {
    Loader() {
      get();
    }
  };
  static const Loader kLoader;
};

// Before the program's own static objects, which may apply a recipe.
template <typename Maker>
const typename AtLoad<Maker>::Loader AtLoad<Maker>::kLoader
    __attribute__((init_priority(101)));

template <typename Quantizers, typename... Rest>
Quantizers make_static(
    const char* name, Caller declared, const char* function, Rest... rest) {
  Owner owner{nullptr, nullptr, function, declared};
  return Quantizers(owner, name, rest...);
}

} // namespace attnquant::detail

/// Declares a quantizer in the body of a function that has no object to hold
/// it. Recipes know it as "<function>.<name>", and all declarations of that
/// name share it. A `Placement` may follow.
///
///   ATTNQUANT_STATIC(TensorQuantizer, k_bmm_quantizer, "llm::attend");
#define ATTNQUANT_STATIC(Type, name, ...)                                 \
  [[maybe_unused]] static const ::attnquant::Type& name =                 \
      []() -> const ::attnquant::Type& {                                  \
    struct AttnquantMaker {                                               \
      static ::attnquant::Type make() {                                   \
        return ::attnquant::detail::make_static<::attnquant::Type>(       \
            #name, ::attnquant::Caller(__FILE__, __LINE__), __VA_ARGS__); \
      }                                                                   \
    };                                                                    \
    return ::attnquant::detail::AtLoad<AttnquantMaker>::get();            \
  }()
