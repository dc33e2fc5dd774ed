package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// scratch is a directory on a disk.
var scratch string

const timeLimit = 90 * time.Second

func command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

func output(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeLimit)
	defer cancel()
	var complaint bytes.Buffer
	cmd := command(ctx, args)
	cmd.Stderr = &complaint
	text, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(args, " "), err, text, &complaint)
	}
	return string(text), nil
}

// against runs a client once its server is ready, and then ends the server.
func against(server []string, ready func() bool, client ...string) (string, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	cmd := command(ctx, server)
	if err := cmd.Start(); err != nil {
		return "", err
	}
	defer func() {
		cancel()
		_ = cmd.Wait()
	}()
	for start := time.Now(); !ready(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > 10*time.Second {
			return "", fmt.Errorf("%s did not start", strings.Join(server, " "))
		}
	}
	return output(client...)
}

var lastPort = 20000

// newPort returns a TCP port, and a test of whether it is being listened on.
func newPort() (port string, listening func() bool) {
	lastPort++
	suffix := fmt.Sprintf(":%04X", lastPort)
	return itoa(lastPort), func() bool {
		v4, _ := os.ReadFile("/proc/net/tcp")
		v6, _ := os.ReadFile("/proc/net/tcp6")
		return bytes.Contains(append(v4, v6...), []byte(suffix))
	}
}

// column returns a number from the last line that starts with a digit.
func column(text string, index int) (float64, error) {
	var last []string
	for line := range strings.Lines(text) {
		if fields := strings.Fields(strings.ReplaceAll(line, ",", " ")); len(fields) > index && fields[0][0] >= '0' && fields[0][0] <= '9' {
			last = fields
		}
	}
	if last == nil {
		return 0, fmt.Errorf("no result in:\n%s", text)
	}
	return strconv.ParseFloat(last[index], 64)
}

// field returns a number from JSON.
func field(text string, path ...string) (float64, error) {
	var value any
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return 0, err
	}
	for _, name := range path {
		object, _ := value.(map[string]any)
		value = object[name]
	}
	number, ok := value.(float64)
	if !ok {
		return 0, fmt.Errorf("no %v in %s", path, text)
	}
	return number, nil
}
