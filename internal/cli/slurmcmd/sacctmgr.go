package slurmcmd

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/compat/slurm/listing"
	"github.com/allot/allot/internal/compat/slurm/site"
)

// sacctmgrWidths has the fields of sacctmgr's tables. The limits are empty, since allot's are on queues.
var sacctmgrWidths = map[string]int{
	"Account": 10, "Admin": 9, "Cluster": 10, "DefaultAccount": 10, "DefaultQOS": 9, "Descr": 20, "Name": 10, "Org": 20, "Partition": 10,
	"QOS": 20, "User": 10, "Priority": 10, "Share": 9, "GrpJobs": 7, "GrpSubmit": 9, "GrpTRES": 13, "MaxJobs": 7, "MaxJobsPU": 9,
	"MaxSubmit": 9, "MaxSubmitJobs": 9, "MaxSubmitPU": 11, "MaxTRES": 13, "MaxTRESPU": 13, "MaxWall": 11,
	"Fairshare": 9, "Flags": 20, "GrpTRESMins": 13, "GrpWall": 11, "MaxCPUs": 8, "MaxJobsPerUser": 9, "MaxNodes": 8, "MaxSubmitJobsPerUser": 11,
	"MaxTRESPerJob": 13, "MaxTRESPerNode": 14, "MaxTRESPerUser": 13, "MaxWallDurationPerJob": 11, "MinTRES": 13, "Preempt": 10, "UsageFactor": 11,
}

// sacctmgr lists the accounts and QOS that the caller may use, which is what tools ask before they submit.
func (c *call) sacctmgr(ctx context.Context, args []string) error {
	var style listing.Style
	var withAccounts bool
	words, err := c.parse(append(style.Options(),
		getopt.Option{Names: "associations|s", Set: getopt.On(&withAccounts)},
		getopt.Option{Names: "immediate|quiet|readonly|i|Q|r", Set: getopt.Ignore}), args)
	if err != nil {
		return err
	} else if len(words) < 2 || !slices.Contains([]string{"show", "list"}, complete(words[0], "show", "list")) {
		return errors.New("only show is supported: accounts are allot's queues, which the server file defines")
	}
	cluster, err := c.site(ctx)
	if err != nil {
		return err
	}
	entity := complete(words[1], "accounts", "associations", "clusters", "qos", "users")
	var chosen string
	wanted := map[string][]string{} // the values that a field must have
	for _, word := range words[2:] {
		key, value, isPair := strings.Cut(word, "=")
		field := map[string]string{"users": "User", "accounts": "Account", "qos": "Name"}
		switch key := complete(key, "format", "users", "accounts", "names"); {
		case key == "format":
			chosen = value
		case !isPair && (key == "where" || strings.HasPrefix(key, "with") || key == "tree"):
			withAccounts = withAccounts || strings.HasPrefix(key, "withassoc")
		case !isPair:
			wanted[field[entity]] = getopt.Items(word)
		case key == "names":
			wanted[field[entity]] = getopt.Items(value)
		default:
			wanted[field[key]] = getopt.Items(value)
		}
	}
	rows, byDefault := entityRows(cluster, entity, withAccounts)
	if byDefault == "" {
		return errors.New("show " + words[1] + ": not supported")
	}
	for field, values := range wanted {
		rows = slices.DeleteFunc(rows, func(row map[string]string) bool { return field != "" && !slices.Contains(values, row[field]) })
	}
	format, err := listing.TextFields(sacctmgrWidths).ParseAccounting(cmp.Or(chosen, byDefault))
	if err == nil {
		format.WriteAccounting(c.out, rows, style)
	}
	return err
}

// entityRows returns a table of sacctmgr's and its default format, which is empty if there is no such table.
func entityRows(cluster *allotv1.GetSiteResponse, entity string, withAccounts bool) (rows []map[string]string, format string) {
	var accounts []string
	for _, q := range cluster.GetQueues() {
		if q.GetOpen() {
			accounts = append(accounts, site.AccountName(q.GetPath()))
		}
	}
	for _, listed := range site.Listed(cluster, "accounts") {
		accounts = append(accounts, listed.GetName())
	}
	qos := []string{site.DefaultQOS}
	for _, listed := range site.Listed(cluster, "qos") {
		qos = append(qos, listed.GetName())
	}
	each := func(field string, values ...string) (rows []map[string]string) {
		for _, value := range values {
			row := map[string]string{
				"Cluster": site.Cluster, "User": cluster.GetUser(), "Admin": "None", "QOS": strings.Join(qos, ","), "DefaultQOS": site.DefaultQOS,
				"DefaultAccount": site.AccountName(site.Queue(cluster, "").GetPath()),
			}
			row[field] = value
			rows = append(rows, row)
		}
		return rows
	}
	switch {
	case entity == "clusters":
		return each("Cluster", site.Cluster), "Cluster"
	case entity == "qos":
		return each("Name", qos...), "Name,Priority,MaxWall"
	case entity == "accounts":
		return each("Account", accounts...), "Account,Descr,Org"
	case entity == "users" && !withAccounts:
		return each("User", cluster.GetUser()), "User,DefaultAccount,Admin"
	case entity == "users" || entity == "associations":
		return each("Account", accounts...), "Cluster,Account,User,Partition,QOS"
	}
	return nil, ""
}
