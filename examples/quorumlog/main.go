// Command quorumlog replicates a log across three hosts, and has a bug on request. The script beside
// it, torture, finds the bug by breaking the network and cutting power.
//
//	quorumlog replica ADDR FILE               keep a copy of the log in FILE
//	quorumlog write [-bug] ADDR REPLICA...    append records, and print the number of each that is safe
//	quorumlog verify ACKNOWLEDGED FILE...     check that those records are in a majority of the files
//
// A replica only lends its file to the writer, which appends with a WRITE and a persistent FLUSH. A
// record is acknowledged once a majority has it on storage, so any majority can recover it.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
)

const (
	port       = 7471
	recordSize = 64
	maxRecords = 1 << 14
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("quorumlog: ")
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 3 && args[0] == "replica":
		return serveReplica(args[1], args[2])
	case len(args) > 3 && args[0] == "write" && args[1] == "-bug":
		return write(args[2], args[3:], true)
	case len(args) > 2 && args[0] == "write":
		return write(args[1], args[2:], false)
	case len(args) > 2 && args[0] == "verify":
		return verify(args[1], args[2:])
	}
	return errors.New("usage: replica ADDR FILE, write [-bug] ADDR REPLICA..., or verify ACKNOWLEDGED FILE")
}

// record returns the contents of a record, of which no word is zero.
func record(number int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%7d\n", number), recordSize/8)
}

func majority(replicas int) int { return replicas/2 + 1 }

func verify(acknowledgedPath string, paths []string) error {
	acknowledged, err := os.ReadFile(acknowledgedPath)
	if err != nil {
		return err
	}
	copies := make([][]byte, len(paths))
	for i, path := range paths {
		if copies[i], err = os.ReadFile(path); err != nil {
			return err
		}
	}
	numbers := strings.Fields(string(acknowledged))
	for _, text := range numbers {
		number, err := strconv.Atoi(text)
		if err != nil || number < 0 || number >= maxRecords {
			return fmt.Errorf("%s: %q is not the number of a record", acknowledgedPath, text)
		}
		intact := 0
		for _, contents := range copies {
			if bytes.HasPrefix(contents[min(number*recordSize, len(contents)):], record(number)) {
				intact++
			}
		}
		if intact < majority(len(copies)) {
			return fmt.Errorf("record %d was acknowledged, but is lost: %d of %d replicas have it", number, intact, len(copies))
		}
	}
	fmt.Printf("all %d acknowledged records are safe\n", len(numbers))
	return nil
}
