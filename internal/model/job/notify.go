package job

// Notify says at which moments a job's owner is sent a message. The server's settings say where it goes.
type Notify struct {
	Start   bool // when its first task starts
	End     bool // however it ends
	Failure bool // when it fails, or allot cancels it
}
