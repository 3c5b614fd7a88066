// The log of calls, and the faults that a test can ask for.
#pragma once
#include <vector>

// Appends "process card call stream" to the log; or throws, if this call is to fail.
void note(const char *call, int card, int stream = 0);
// The processes that have made a context on the card, by the log.
std::vector<int> users_of(int card);
// Throws if the card admits no more processes.
void take_a_place_on(int card);

void count_launch();
bool is_throttled();
