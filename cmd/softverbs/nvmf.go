package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/device/config"
	"github.com/softverbs/softverbs/nvmf"
)

func init() { commands = append(commands, nvmfCommand) }

func nvmfCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "nvmf",
		Short: "Export a file as an NVMe drive, or use such a drive",
		Example: `  softverbs nvmf serve disk.img --size 1G
  softverbs nvmf identify 127.0.0.1`,
	}
	cmd.AddCommand(nvmfServeCommand(), nvmfDiscoverCommand(), nvmfIdentifyCommand(), nvmfReadCommand(), nvmfWriteCommand(), nvmfPerfCommand())
	return cmd
}

func describeNamespace(n nvmf.NamespaceInfo) string {
	text := fmt.Sprintf("namespace %d: %s in blocks of %d", n.ID, config.FormatSize(n.Size()), n.BlockSize)
	if n.MetadataSize > 0 {
		text += fmt.Sprintf("+%d", n.MetadataSize)
	}
	text += " bytes"
	if n.Protection != 0 {
		text += fmt.Sprintf(", protection type %d", n.Protection)
	}
	if n.ReadOnly {
		text += ", read-only"
	}
	if n.UUID != "" {
		text += ", UUID " + n.UUID
	}
	return text
}
