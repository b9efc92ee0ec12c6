package wire

// LeaderPath is where a server answers a GET with 200 while it leads, and
// otherwise with 503 and the cause. It takes no token.
const LeaderPath = "/leader"

// BusyHeader marks a refusal by a busy server. The server has read nothing of the request, and a later
// try may succeed.
const BusyHeader = "Retry-After"

// JobTermHeader names, in a reply about a job, the term in which the job was submitted. A
// request that repeats it is refused if a rollback has given the number to another job.
const JobTermHeader = "Allot-Job-Term"

// AttemptHeader names, in AttemptFormat, the job and the attempt from which a worker passes on a request.
const (
	AttemptHeader = "Allot-Attempt"
	AttemptFormat = "%d/%d"
)

// FrameBytes is the largest HTTP/2 frame that either side accepts. Each frame costs several wake-ups,
// so the default of 16 KiB makes bulk transfers slow. It cannot be much larger, since only a whole
// frame counts as a sign of life, and a slow link must carry one within the four seconds for which a
// command waits.
const FrameBytes = 64 << 10
