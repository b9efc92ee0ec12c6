// Package sched is allot's core: every decision and every change of state.
//
// It is pure and deterministic. Its owner, a server or a simulation, repeats:
//
//	s.Advance(now)
//	s.Submit(...), s.Finish(...), ... // any number of events
//	s.Schedule()
//	ready := s.Ready()                // store its records, then carry out its effects
//
// # How work starts
//
// A stage that has something to start makes a demand. Interchangeable demands queue in an
// equivalence class, of which only the head competes. The classes are the leaves of a tree
// that follows the queues, and is kept in the order of service: guarantees first, then the
// lowest dominant share, in which past use counts too, then priority and age.
//
// Schedule makes two passes over each partition. Dispatch starts whatever fits, and is
// cheap enough to follow every batch of events. The preemption pass looks at all running
// work, so it runs at most ten times a second. It evicts for demands that are entitled to
// that, and gives holds to those that have been blocked for long, so that smaller work
// cannot starve them. Package place chooses the nodes and devices for both.
//
// # Words
//
//	room        free resources; "spare" room is free and not held
//	start       one serving of a demand: a task, or a whole gang
//	shape       what one start needs: amounts, and constraints on the nodes
//	load        the total amounts of one start, or of one attempt
//	quota       a queue's usage, guarantee and limit in one partition; below a leaf, each user
//	            has one too, and partition.quotas[0] is the root's
//	backfill    to use held room without delaying the holder; as a noun, work that accepts
//	            eviction in return for that
//	nomination  a hold on room that eviction is clearing
//
// # Where things are
//
//	the whole    scheduler, timer, errors
//	jobs         submit, admission, job, stage, task, attempt, control, retry, exclusive
//	conditions   dependency, follow
//	lifecycles   lifecycle, independent, gang, barrier, elastic, resize, stall
//	nodes        node, offer, lease, rollcall, drain, reclaim, device, condition, health, traits
//	queues       queues, created, quota, limit, rules, amounts
//	history      history, standing
//	bookings     booking, bookingplan, bookingahead
//	dispatch     demand, shape, class, serviceorder, dispatch
//	holds        hold, holdgrant, backfill
//	eviction     preemption, evict, evictplan, guarantee, rebalance, idle
//	what-ifs     whatif, dryrun, scaleup, pool
//	explaining   why, shortage, impaired, status
//	persistence  ready, restore, snapshot, prune
//
// # What invalidates what
//
// The core avoids repeating work by remembering what has failed. Each row is something that
// it remembers, with every event that must reset it. A missed reset leaves work waiting that
// could start, which the audit in the tests finds by trying everything after each step.
//
//	remembered                    reset when                                       by
//	----------------------------  -----------------------------------------------  --------------------
//	a class or shape does not     an attempt ends; a hold is dropped, or its       node.markFreed
//	fit (failedIn, and a node     start moves later; a node opens or closes, or
//	not being in freed)           its devices change
//	a class has been tried        it gets a new head; it is unparked; a node       class.markUntried
//	(not untried)                 leaves, if its gang wants distinct devices
//	a limit blocks a class        usage falls in that quota; a hold there is       Scheduler.unpark
//	(parkedOn)                    dropped, or its start moves later; shares are
//	                              recomputed; with a minimum user percentage, the
//	                              leaf's usage or its number of waiters changes
//	when a hold is free           an attempt on its node starts, is told to stop,  node.markHoldsStale
//	(hold.freeBy)                 ends or gets a new time limit; another hold
//	                              there comes or goes; the node changes
//	when a limit has headroom     an attempt is charged or discharged there        quota.changes
//	(hold.limitedAt)
//	no nomination is free         an attempt ends; a hold is granted; a node       partition.released
//	                              changes
//	a shape could ever fit        a node or a pool's template enters or leaves     potentialVersion
//	(shape.isFeasible)            the partition
//	a shape gets no hold          a hold is dropped; a node changes                holdVersion
//	(shape.noHold)
//	guarantees and limits         the partition's total changes; a quota is        sharesStale
//	                              added; a hold is restored
//	nothing is to be evicted      a demand is queued or becomes overdue; an        preemptionDue
//	or held                       attempt starts, is told to stop or ends; a hold
//	                              is dropped; a node, the total or a pool's
//	                              supply changes; an eviction is planned
//	a job's quotas, shapes and    the job is updated; the settings are reloaded;   Scheduler.rebind
//	classes                       a node has a new trait; a booking of its user
//	                              closes or ends; a queue is created or removed;
//	                              the core prunes
package sched
