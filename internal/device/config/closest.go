package config

import "strings"

// Closest returns the name that typed is most likely a slip for, or "".
func Closest(typed string, names []string) (meant string) {
	typed = strings.ToLower(typed)
	best := min(len(typed)/2, 2) + 1
	for _, name := range names {
		lower := strings.ToLower(name)
		d := editDistance(typed, lower)
		if len(typed) > 1 && strings.HasPrefix(lower, typed) {
			d = min(d, 1)
		}
		if d < best {
			meant = name
			best = d
		}
	}
	return meant
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal = row[j+1]
			row[j+1] = min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
