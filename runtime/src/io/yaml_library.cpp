#include "io/yaml_library.h"

#include <yaml-cpp/binary.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <sstream>

namespace attnquant::detail::yaml {
namespace {

static_assert(YAML::NullAnchor == 0);

class Handler : public YAML::EventHandler {
 public:
  explicit Handler(Listener& listener) : listener_(listener) {}

  void OnDocumentStart(const YAML::Mark& mark) override {
    listener_.take({Event::kDocument, mark.line + 1});
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    listener_.take({Event::kNull, mark.line + 1, anchor});
  }
  void OnScalar(
      const YAML::Mark& mark,
      const std::string&,
      YAML::anchor_t anchor,
      const std::string& value) override {
    listener_.take({Event::kScalar, mark.line + 1, anchor, value});
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    listener_.take({Event::kAlias, mark.line + 1, anchor});
  }
  void OnSequenceStart(
      const YAML::Mark& mark,
      const std::string&,
      YAML::anchor_t anchor,
      YAML::EmitterStyle::value) override {
    listener_.take({Event::kList, mark.line + 1, anchor});
  }
  void OnMapStart(
      const YAML::Mark& mark,
      const std::string&,
      YAML::anchor_t anchor,
      YAML::EmitterStyle::value) override {
    listener_.take({Event::kMap, mark.line + 1, anchor});
  }
  void OnSequenceEnd() override {
    listener_.take({Event::kEnd});
  }
  void OnMapEnd() override {
    listener_.take({Event::kEnd});
  }

 private:
  Listener& listener_;
};

std::string explain(const YAML::Exception& error) {
  const auto says = [&](const char* message) {
    return error.msg.starts_with(message);
  };
  if (says(YAML::ErrorMsg::UNKNOWN_ANCHOR) ||
      says(YAML::ErrorMsg::CHAR_IN_ALIAS) ||
      says(YAML::ErrorMsg::ALIAS_NOT_FOUND)) {
    return "YAML reads an unquoted * as an alias; put the pattern in quotes, "
           "as in '*k_bmm_quantizer'";
  }
  return "invalid YAML: " + error.msg +
         "; check the brackets and quotes, and indent with spaces";
}

} // namespace

void read(std::string_view text, Listener& listener) {
  try {
    std::istringstream stream{std::string(text)};
    YAML::Parser parser(stream);
    Handler handler(listener);
    while (parser.HandleNextDocument(handler)) {
    }
  } catch (const YAML::Exception& error) {
    listener.take({Event::kError, error.mark.line + 1, 0, explain(error)});
  }
}

void encode_base64(std::span<const uint8_t> bytes, char* text) {
  std::ranges::copy(YAML::EncodeBase64(bytes.data(), bytes.size()), text);
}

} // namespace attnquant::detail::yaml
