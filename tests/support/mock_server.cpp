#include "tests/support/mock_server.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include "megatron_core/support/error.h"

namespace braid::test {

MockServer::MockServer(std::function<std::string(const std::string&)> answer)
    : answer_(std::move(answer)), socket_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  require(bind(socket_, generic, size) == 0 && listen(socket_, 8) == 0 &&
              getsockname(socket_, generic, &size) == 0,
          "cannot listen on the loopback interface");
  url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  thread_ = std::thread([this] { serve(); });
}

MockServer::~MockServer() {
  shutdown(socket_, SHUT_RDWR);
  thread_.join();
  close(socket_);
}

std::vector<std::string> MockServer::requests() {
  const std::scoped_lock lock(mutex_);
  return requests_;
}

void MockServer::serve() {
  for (int client = accept(socket_, nullptr, nullptr); client >= 0;
       client = accept(socket_, nullptr, nullptr)) {
    std::string head;
    for (char letter = 0; !head.ends_with("\r\n\r\n") && read(client, &letter, 1) == 1;) head += letter;
    const std::scoped_lock lock(mutex_);
    requests_.push_back(head);
    const std::string response = answer_(head);
    send(client, response.data(), response.size(), MSG_NOSIGNAL);
    close(client);
  }
}

std::string http_response(int status, const std::string& headers, const std::string& body) {
  return fmt::format("HTTP/1.1 {} X\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", status,
                     body.size(), headers, body);
}

}  // namespace braid::test
