package checkrun

import (
	"encoding/json"
	"io"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/softverbs/softverbs/internal/check/report"
)

type object = map[string]any

// message escapes the brackets that SARIF would take for a link.
func message(text string) object {
	return object{"text": strings.NewReplacer(`[`, `\[`, `]`, `\]`).Replace(text)}
}

// writeSARIF writes SARIF 2.1.0. Files under root get relative names, which CI needs to annotate them.
func writeSARIF(out io.Writer, log *report.Log, root, version string) error {
	rules, results := []object{}, []object{}
	for _, kind := range report.Kinds() {
		advice := kind.Advice()
		rules = append(rules, object{
			"id": kind, "shortDescription": object{"text": advice.Summary},
			"help": object{"text": "On a card: " + advice.OnACard + "\nFix: " + advice.Fix},
		})
	}
	for _, entry := range log.Entries {
		results = append(results, sarifResult(entry, root))
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(object{
		"version": "2.1.0",
		"$schema": "https://json.schemastore.org/sarif-2.1.0.json",
		"runs":    []object{{"tool": object{"driver": object{"name": "softverbs check", "version": version, "rules": rules}}, "results": results}},
	})
}

func sarifResult(entry *report.Entry, root string) object {
	advice := entry.Kind.Advice()
	stacks := []object{}
	for _, stack := range entry.Stacks {
		frames := []object{}
		for _, frame := range stack.Frames {
			frames = append(frames, object{"location": location(frame, root)})
		}
		stacks = append(stacks, object{"message": message(stack.Label + " here"), "frames": frames})
	}
	return object{
		"ruleId": entry.Kind, "level": entry.Level(), "stacks": stacks,
		"message":   message(entry.Text + "\nOn a card: " + advice.OnACard + "\nFix: " + advice.Fix),
		"locations": []object{location(usersFrame(entry, root), root)},
	}
}

// usersFrame picks the line to annotate: the innermost under root, or else the innermost outside system headers.
func usersFrame(entry *report.Entry, root string) report.Frame {
	var outside report.Frame
	for _, stack := range entry.Stacks {
		for _, frame := range stack.Frames {
			if _, inside := relative(frame.File, root); inside {
				return frame
			}
			if outside.File == "" && !strings.HasPrefix(frame.File, "/usr/") {
				outside = frame
			}
		}
	}
	if outside.File == "" {
		return report.Frame{File: entry.Program}
	}
	return outside
}

func relative(file, root string) (path string, inside bool) {
	if !filepath.IsAbs(file) {
		return filepath.Clean(file), filepath.IsLocal(file)
	}
	path, err := filepath.Rel(root, file)
	return path, err == nil && filepath.IsLocal(path)
}

func location(frame report.Frame, root string) object {
	found := object{}
	if frame.Function != "" {
		found["logicalLocations"] = []object{{"name": frame.Function}}
	}
	if frame.File == "" {
		return found
	}
	uri := url.URL{Scheme: "file", Path: frame.File}
	if path, inside := relative(frame.File, root); inside || !filepath.IsAbs(frame.File) {
		uri = url.URL{Path: path}
	}
	physical := object{"artifactLocation": object{"uri": uri.String()}}
	if frame.Line > 0 {
		physical["region"] = object{"startLine": frame.Line}
	}
	found["physicalLocation"] = physical
	return found
}
