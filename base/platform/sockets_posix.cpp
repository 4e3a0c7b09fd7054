#include "platform/sockets.h"

#include <fcntl.h>
#include <sys/socket.h>

namespace kvscope {

void prepareToListen(std::uintptr_t socket) {
    const int on = 1;
    setsockopt(static_cast<int>(socket), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
}

void keepFromChildProcesses(std::uintptr_t socket) {
    fcntl(static_cast<int>(socket), F_SETFD, FD_CLOEXEC);
}

}  // namespace kvscope
