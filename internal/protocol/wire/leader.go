package wire

// LeaderPath is where a server answers a GET with 200 while it leads, and
// otherwise with 503 and the cause. It takes no token.
const LeaderPath = "/leader"

// BusyHeader marks a refusal of which nothing was read, and that a later try may not meet.
const BusyHeader = "Retry-After"

// JobTermHeader, in a reply about a job, names the term in which the job was submitted. A
// request that repeats it is refused if a rollback has given the number to another job.
const JobTermHeader = "Allot-Job-Term"

// FrameBytes is the largest HTTP/2 frame that either side takes. Each costs several
// wake-ups, so the default of 16 KiB makes bulk dear. But only a whole frame is a sign
// of life, and a slow link must carry one within a command's four seconds of patience.
const FrameBytes = 64 << 10
