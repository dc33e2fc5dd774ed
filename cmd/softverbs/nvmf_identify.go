package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/device/config"
	"github.com/softverbs/softverbs/nvmf"
)

type identifyReport struct {
	NQN         string            `json:"nqn"`
	Model       string            `json:"model"`
	Serial      string            `json:"serial"`
	Firmware    string            `json:"firmware"`
	MaxTransfer int               `json:"max_transfer"`
	InCapsule   int               `json:"in_capsule"`
	WriteZeroes bool              `json:"write_zeroes"`
	Deallocate  bool              `json:"deallocate"`
	Namespaces  []namespaceReport `json:"namespaces"`
}

type namespaceReport struct {
	ID           uint32 `json:"id"`
	UUID         string `json:"uuid"`
	Size         int64  `json:"size"`
	Blocks       uint64 `json:"blocks"`
	BlockSize    int    `json:"block_size"`
	MetadataSize int    `json:"metadata_size"`
	Protection   uint8  `json:"protection"`
	ReadOnly     bool   `json:"read_only"`
}

func nvmfIdentifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "identify ADDR", Short: "Describe a subsystem and its namespaces", Args: cobra.ExactArgs(1),
		Example: `  softverbs nvmf identify 127.0.0.1
  softverbs nvmf identify 192.0.2.2:4420 --nqn nqn.2026-01.com.example:disk --json`,
	}
	client := newNVMfClient(cmd).subsystemFlag(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, args []string) error {
		return client.withHost(ctx, args[0], func(host *nvmf.Host) error {
			return report(cmd, *asJSON, reportIdentity(host), describeIdentity(host))
		})
	})
	return cmd
}

func reportIdentity(host *nvmf.Host) identifyReport {
	c := host.Controller()
	r := identifyReport{c.NQN, c.Model, c.Serial, c.Firmware, c.MaxTransfer, c.InCapsule, c.WriteZeroes, c.Deallocate, []namespaceReport{}}
	for _, namespace := range host.Namespaces() {
		n := namespace.Info()
		r.Namespaces = append(r.Namespaces, namespaceReport{n.ID, n.UUID, n.Size(), n.Blocks, n.BlockSize, n.MetadataSize, n.Protection, n.ReadOnly})
	}
	return r
}

func describeIdentity(host *nvmf.Host) string {
	c := host.Controller()
	served := "read, write, flush"
	if c.WriteZeroes {
		served += ", write zeroes"
	}
	if c.Deallocate {
		served += ", deallocate"
	}
	text := fmt.Sprintf("subsystem  %s\nmodel      %s, firmware %s\nserial     %s\ncommands   %s\n", c.NQN, c.Model, c.Firmware, c.Serial, served)
	text += fmt.Sprintf("transfers  up to %v, and %v in a capsule", config.Size(c.MaxTransfer), config.Size(c.InCapsule))
	for _, namespace := range host.Namespaces() {
		text += "\n" + describeNamespace(namespace.Info())
	}
	return text
}
