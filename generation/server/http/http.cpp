// cpp-httplib parses requests and writes replies. It does so on braid's own Connection, because the library's
// sockets poll while they are idle, put no limit on a request's head, and hide that a client has left.
#include "generation/server/http/http.h"

#include <fmt/core.h>
#include <httplib.h>

#include "megatron_core/support/text.h"

namespace braid::server {
namespace {

constexpr int64_t kMostHeadBytes = 32 << 10;

class ConnectionStream final : public httplib::Stream {
 public:
  explicit ConnectionStream(Connection& connection) : connection_(connection) {}

  bool is_readable() const override { return true; }
  bool is_writable() const override { return !connection_.is_broken(); }
  ssize_t read(char* bytes, size_t size) override { return connection_.read({bytes, size}); }
  ssize_t write(const char* bytes, size_t size) override {
    return connection_.write({bytes, size}) ? static_cast<ssize_t>(size) : -1;
  }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  // The library asks only to refuse a descriptor that is too high for `select`.
  socket_t socket() const override { return INVALID_SOCKET; }

 private:
  Connection& connection_;
};

void replace_header(httplib::Response& response, const std::string& name, const std::string& value) {
  response.headers.erase(name);
  response.set_header(name, value);
}

class Session final : httplib::Server {
 public:
  Session(Connection& connection, const HttpHandler& handler) : connection_(connection), handler_(handler) {
    svr_sock_ = 0;  // without a listening socket, the library would cut every stream short
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      if (request.method == "POST") return HandlerResponse::Unhandled;
      respond(response);
      return HandlerResponse::Handled;
    });
    Post("/",
         [this](const httplib::Request&, httplib::Response& response, const httplib::ContentReader& reader) {
           request_.read_body = [&](const TakeBytes& take) { return read_body(reader, take); };
           respond(response);
         });
    set_post_routing_handler(
        [this](const httplib::Request&, httplib::Response& response) { finish(response); });
  }

  void run() {
    while (connection_.await_request()) {
      connection_.allow(kMostHeadBytes);
      is_answered_ = false;
      has_unread_input_ = true;
      const bool is_written = process(*this);
      if (has_unread_input_) connection_.linger();
      if (!is_written || is_last_) return;
    }
  }

 private:
  // Version 0.18 of the library also takes the two ends' addresses.
  bool process(auto& self) {
    ConnectionStream stream(connection_);
    const auto prepare = [this](httplib::Request& request) { take_head(request); };
    if constexpr (requires { self.process_request(stream, false, is_last_, prepare); }) {
      return self.process_request(stream, false, is_last_, prepare);
    } else {
      return self.process_request(stream, "", 0, "", 0, false, is_last_, prepare);
    }
  }

  // Leaves the library nothing by which to route, to parse a form, to cut a range or to compress.
  void take_head(httplib::Request& request) {
    const std::string given =
        request.has_header("Content-Length") ? request.get_header_value("Content-Length") : "0";
    const bool is_number = given.find_first_not_of("0123456789") == std::string::npos;
    const int64_t length = is_number ? parse_integer(given).value_or(INT64_MAX) : -1;
    request_ = {.method = request.method,
                .path = std::exchange(request.path, "/"),
                .host = request.get_header_value("Host"),
                .origin = request.get_header_value("Origin"),
                .authorization = request.get_header_value("Authorization"),
                .declared_bytes = length};
    has_unread_input_ = request.has_header("Transfer-Encoding") || length != 0;
    takes_chunks_ = request.version != "HTTP/1.0";
    request.headers.erase("Content-Type");
    request.headers.erase("Accept-Encoding");
    request.ranges.clear();
  }

  bool read_body(const httplib::ContentReader& reader, const TakeBytes& take) {
    if (!has_unread_input_) return true;
    if (request_.declared_bytes < 0) return false;
    connection_.allow(2 * handler_.most_body_bytes + kMostHeadBytes);  // chunks have heads of their own
    has_unread_input_ = !reader([&](const char* bytes, size_t size) { return take({bytes, size}); });
    return !has_unread_input_;
  }

  void respond(httplib::Response& response) {
    HttpReply reply = handler_.answer(request_);
    is_answered_ = true;
    response.status = reply.status;
    if (!reply.write_events) return response.set_content(reply.json, "application/json");
    const auto provide = [write_events = std::move(reply.write_events)](size_t, httplib::DataSink& sink) {
      write_events([&](std::string_view bytes) { return sink.write(bytes.data(), bytes.size()); });
      sink.done();
      return true;
    };
    response.set_header("Cache-Control", "no-cache");
    if (takes_chunks_) return response.set_chunked_content_provider("text/event-stream", provide);
    response.set_content_provider("text/event-stream", provide);
    is_last_ = true;
  }

  // The library calls this for its own refusals too.
  void finish(httplib::Response& response) {
    if (!is_answered_) {
      response.status = handler_.malformed.status;
      response.set_content(handler_.malformed.json, "application/json");
      replace_header(response, "Content-Length", std::to_string(response.body.size()));
    }
    is_last_ = is_last_ || has_unread_input_ || connection_.is_last_request();
    response.headers.erase("Keep-Alive");
    replace_header(response, "Connection", is_last_ ? "close" : "keep-alive");
    if (response.status == 401) response.set_header("WWW-Authenticate", "Bearer");
  }

  Connection& connection_;
  const HttpHandler& handler_;
  HttpRequest request_;
  bool is_answered_ = false;
  bool has_unread_input_ = false;
  bool takes_chunks_ = true;
  bool is_last_ = false;
};

}  // namespace

void speak_http(Connection& connection, const HttpHandler& handler) { Session(connection, handler).run(); }

std::string closing_reply(int status, std::string_view reason, std::string_view json) {
  return fmt::format(
      "HTTP/1.1 {} {}\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
      status, reason, json.size(), json);
}

}  // namespace braid::server
