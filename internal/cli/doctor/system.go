package doctor

import (
	"io/fs"

	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/preload/launch"
	"github.com/softverbs/softverbs/internal/sys/kernel"
	"github.com/softverbs/softverbs/internal/sys/netdev"
)

func checkProc(root fs.FS) Finding {
	if _, err := fs.Stat(root, "proc/self/fd"); err != nil {
		return Finding{"proc", Fault, "/proc is not mounted", "mount -t proc proc /proc"}
	}
	return fine("proc", "/proc is mounted")
}

// facility is something that softverbs can do without.
type facility struct {
	check   string
	present func() bool
	// gain and loss say how things are with it and without it.
	gain, loss string
	// since is the first version of Linux that has it.
	since string
}

var facilities = []facility{
	{"steering", reuseport.CanSteer, "the kernel takes each packet to its process",
		"the kernel can't steer packets, so processes forward them to each other, and UDP is slower", "4.5"},
	{"gso", kernel.HasGSO, "UDP packets are sent in batches", "UDP packets are sent singly, which is slower", "4.18"},
	{"gro", kernel.HasGRO, "UDP packets are received in batches", "UDP packets are received singly, which is slower", "5.0"},
	{"dont-fragment", kernel.HasDontFragment, "packets carry the flag that RoCE's checksum assumes",
		"packets can't be marked Don't Fragment, so cards and Soft-RoCE will reject their checksums", "2.2"},
	{"shared-memory", kernel.HasSealedFiles, "processes of this host can share sealed memory",
		"memory can't be sealed, so processes of this host use UDP, which is slower", "3.17"},
	{"populate", kernel.HasPopulate, "registration tries the memory's pages",
		"registration only reads the memory map, so memory past the end of its file fails when it is used", "5.14"},
	{"pidfd", kernel.HasDescriptorCopies, "a process can join an address whose other processes are stopped",
		"a process can't join an address while all the others there are stopped", "5.6"},
	{"link-events", netdev.ReportsChanges, "devices follow changes of links and addresses",
		"devices don't notice changes of links and addresses", "2.2"},
	{"netlink", kernel.HasUserNetlink, "the rdma tool can see the devices", "the rdma tool can't see the devices", "2.2"},
}

func checkFacilities() (findings []Finding) {
	for _, f := range facilities {
		if f.present() {
			findings = append(findings, fine(f.check, "%s", f.gain))
		} else {
			findings = append(findings, Finding{f.check, Warning, f.loss, "use Linux " + f.since + " or later, with no sandbox or emulator that withholds this"})
		}
	}
	return findings
}

// checkLibraries builds nothing, which would take too long.
func checkLibraries() Finding {
	const check = "libc"
	if launch.CheckLibc(launch.Shell) != nil {
		return Finding{check, Warning, "this system uses musl, so run, env and check don't work; the other commands and the Go packages do",
			"use a system with glibc 2.28 or later, such as Debian"}
	}
	directory, err := launch.BuiltLibraries()
	switch {
	case err != nil:
		return Finding{check, Fault, err.Error(), "unset the variable, or name the lib/softverbs of an installation"}
	case directory == "":
		return Finding{check, Warning, "the libraries for C programs have not been built", "run 'softverbs env' once, which needs Go and a C compiler, or install a package"}
	}
	if err := launch.TryLibraries(directory); err != nil {
		return Finding{check, Fault, err.Error(), "install the package for this architecture, which needs glibc 2.28 or later, or build here with make"}
	}
	return fine(check, "the libraries in %s load", directory)
}
