package wire

// LeaderPath is where a server answers a GET with 200 while it leads, and
// otherwise with 503 and the cause. It takes no token.
const LeaderPath = "/leader"

// BusyHeader marks a refusal of which nothing was read, and that a later try may not meet.
const BusyHeader = "Retry-After"
