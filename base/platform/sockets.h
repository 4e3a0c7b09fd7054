// The settings of a server's sockets that differ between the systems. `socket` is the system's own handle.
#pragma once

#include <cstdint>

namespace kvscope {

// Called before binding. A restarted server can then take its port at once, and no other program can share it.
void prepareToListen(std::uintptr_t socket);

// A program that we start, such as a browser, would otherwise keep the socket open after we have closed it.
void keepFromChildProcesses(std::uintptr_t socket);

}  // namespace kvscope
