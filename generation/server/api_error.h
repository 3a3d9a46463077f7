// A request that is not served, with what OpenAI's clients expect to be told.
#pragma once

#include <string>

#include "megatron_core/support/error.h"

namespace braid::server {

class ApiError : public InputError {
 public:
  ApiError(int http_status, const std::string& message, std::string its_code = "",
           std::string its_parameter = "")
      : InputError(message),
        status(http_status),
        code(std::move(its_code)),
        parameter(std::move(its_parameter)) {}

  int status;
  std::string code, parameter;  // may be empty
};

// The message is the parameter's name, and then the formatted text.
template <class... Args>
[[noreturn]] void refuse_parameter(const std::string& name, fmt::format_string<Args...> format,
                                   Args&&... args) {
  throw ApiError(400, fmt::format("'{}' {}", name, fmt::format(format, std::forward<Args>(args)...)), "",
                 name);
}

}  // namespace braid::server
