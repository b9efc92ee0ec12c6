package faultsim

// path is something that must happen in some run, or the faults are too tame.
type path string

// counts says how often each path was reached.
type counts map[path]int

var paths []path

func newPath(name path) path {
	paths = append(paths, name)
	return name
}

var (
	steps               = newPath("steps")
	messagesLost        = newPath("messages lost")
	lateMessages        = newPath("messages from a session that was replaced")
	lateJoins           = newPath("joins overtaken by a later one")
	lateLaunches        = newPath("launches refused after the lease")
	sessionsReplaced    = newPath("sessions replaced")
	namesTaken          = newPath("joins refused for a dead worker's session")
	forgedReports       = newPath("reports on another node's attempts")
	repeatedSubmissions = newPath("repeated submissions")
	commitsFailed       = newPath("failed commits")
	commitsUnknown      = newPath("commits of unknown result")
	writesFenced        = newPath("writes fenced")
	renewalsFenced      = newPath("empty batches fenced")
	serverCrashes       = newPath("server crashes")
	workerCrashes       = newPath("worker crashes")
	supervisorCrashes   = newPath("supervisor crashes")
	hostCrashes         = newPath("host crashes")
	nodesRemoved        = newPath("nodes removed")
	adoptions           = newPath("supervisors adopted")
	incarnationsRenewed = newPath("incarnations renewed")
	leaseStops          = newPath("attempts stopped by their lease")
	leasePauses         = newPath("attempts paused by their lease")
	resumptions         = newPath("attempts resumed")
	downRenewals        = newPath("leases renewed while the server was down")
	shutdownStops       = newPath("attempts stopped by a shutdown")
	rollbacks           = newPath("rollbacks of the database")
	forgottenAttempts   = newPath("running attempts that a rollback forgot")
	attemptsLost        = newPath("attempts lost")
	attemptsEvicted     = newPath("attempts evicted")
	orphansStopped      = newPath("lost attempts stopped on return")
	overlapsAllowed     = newPath("overlaps that a stage allows")
	gangsRestarted      = newPath("members restarted with their gang")
	membersReplaced     = newPath("members replaced alone")
	bookedStarts        = newPath("starts on booked GPUs")
	clearedForBookings  = newPath("attempts evicted for a booking")
	rebalanced          = newPath("attempts rebalanced")
	resizes             = newPath("gangs resized")
	membersAdded        = newPath("members added to a running gang")
	barriersPassed      = newPath("barrier calls passed")
	barriersWithdrawn   = newPath("barrier calls withdrawn")
)
