package cache

import (
	"slices"
	"strconv"
	"strings"
)

// What the guard knows of English.
var (
	articles  = set("a an the")
	negations = set("not no never none nor neither nothing nobody nowhere without except excluding unless non dont doesnt didnt isnt arent cant wont shouldnt")
	// fillers move when a statement becomes a question, and change no meaning by it.
	fillers = set("am is are was were be been do does did have has had can could will would should may might must i please")
	grammar = set(`a an the am is are was were be been being do does did have has had can could will would shall should may might must
		i me my we us our you your he him his she her it its they them their this that these those there here
		what which who whom whose when where why how of in on at to from for with by about as into onto over under after before during since until
		between among through against per than and or but if then so because while although though however also any some all each every both yet`)
	// openings are the words besides grammar's that commonly open a request.
	openings = set(`please tell give show list name explain describe define outline write draft compose create make generate produce provide suggest recommend
		help find get look search check compare summarise summarize translate convert turn change calculate compute work solve say teach walk
		hi hello hey ok okay thanks just quick quickly briefly kindly need want let whats`)
	// onlyEnglish are common words that hardly occur in another language.
	onlyEnglish = set(`the of and is are were been does did has have had can could would should you your it its they their this that these those there
		what which who when where why how from for with about into than then if my his she not any some please tell give show write explain translate convert`)
	// reversing are prefixes that give a word its opposite meaning.
	reversing = set("un dis in im ir il non de anti mis a re")
)

var numerals = func() map[string]string {
	words := map[string]string{"twice": "2", "double": "2", "dozen": "12"}
	for i, word := range strings.Fields("zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen") {
		words[word] = strconv.Itoa(i)
	}
	for i, word := range strings.Fields("twenty thirty forty fifty sixty seventy eighty ninety hundred") {
		words[word] = strconv.Itoa(20 + 10*i)
	}
	for word := range strings.FieldsSeq("thousand million billion trillion half quarter triple first second third fourth fifth sixth seventh eighth ninth tenth") {
		words[word] = word
	}
	return words
}()

// kinds are words of which one stands where another could, with another meaning. Those joined by "/" mean the same.
const kinds = `to/into/onto from
before/earlier/prior after/later during
above/over below/under/beneath
with against
and/both or/either
all/every/each some/few most
always sometimes rarely/seldom often
who/whom when where why
he/him/his she/her they/them
must/required/mandatory may/optional
on off
in/inside/indoor/internal out/outside/outdoor/external
up/upper down/lower
left right
top bottom
front back/rear
north/northern south/southern east/eastern west/western northeast northwest southeast southwest
next/following last/previous current/this
is/are was/were will
do/does did
am pm
yesterday today/tonight tomorrow
morning afternoon evening night
past future
monday tuesday wednesday thursday friday saturday sunday
january february march april june july august september october november december
spring summer autumn/fall winter
millisecond/ms minute hour/hourly day/daily week/weekly month/monthly year/yearly/annual decade century
millimetre/millimeter/mm centimetre/centimeter/cm metre/meter kilometre/kilometer/km inch foot/feet yard mile
milligram/mg gram kilogram/kg/kilo ounce/oz pound/lb ton/tonne
teaspoon/tsp tablespoon/tbsp cup millilitre/milliliter/ml litre/liter pint gallon
bit byte kilobyte/kb megabyte/mb gigabyte/gb terabyte/tb
celsius fahrenheit kelvin
plus/add/sum minus/subtract times/multiply/product divide
mean/average median mode
odd even
positive negative
true/correct false/wrong
more/greater/higher less/fewer/lower
most/maximum/max/highest/largest/biggest/greatest least/minimum/min/lowest/smallest/fewest
high low
big/large/bigger/larger small/little/smaller
long/longer/longest/tall/taller/tallest short/shorter/shortest
fast/faster/fastest/quick/quickest slow/slower/slowest
old/older/oldest new/newer/newest/latest/young/younger/youngest
early/earliest late/latest
hot/hotter/hottest/warm cold/colder/coldest/cool
cheap/cheaper/cheapest expensive/dear
good/better/best bad/worse/worst
easy/easier/easiest hard/harder/hardest/difficult
strong/strongest weak/weakest
light/lighter/lightest dark/heavy/heavier/heaviest
safe dangerous/toxic
public private
pro/advantage/benefit con/disadvantage/drawback/risk
synonym antonym
ascending descending
horizontal vertical
uppercase lowercase
increase/raise/rise/grow/gain/maximize/maximise decrease/reduce/lower/fall/shrink/lose/minimize/minimise
start/begin/open/resume stop/end/close/finish/pause
enable/activate/allow/permit/grant/accept/approve disable/deactivate/block/deny/forbid/revoke/reject/refuse
add/create/insert/install remove/delete/drop/cancel
include exclude
import export
input output
upload download
upgrade downgrade
encrypt/encode decrypt/decode
read write
push pull
send/sent receive
buy/bought/purchase sell/sold rent
lend borrow
deposit withdraw
profit loss
win/won/winner lose/lost/loser
pass/succeed/success fail/failure
arrive/arrival depart/departure/leave
born/birth die/died/death
love/like hate
man/men/male/boy woman/women/female/girl
father/dad mother/mum/mom son daughter brother sister husband wife
adult child/children/kid baby/infant`

// senses has, for each stem of kinds, its lines and its place in each.
var senses = func() map[string][][2]int {
	all := map[string][][2]int{}
	for kind, line := range strings.Split(kinds, "\n") {
		for sense, synonyms := range strings.Fields(line) {
			for word := range strings.SplitSeq(synonyms, "/") {
				all[stem(word)] = append(all[stem(word)], [2]int{kind, sense})
			}
		}
	}
	return all
}()

// reverses reports whether a word is another with a prefix that turns its meaning.
func reverses(word, root string) bool {
	prefix, derived := strings.CutSuffix(word, root)
	return derived && reversing[prefix]
}

func opposed(a, b string) bool {
	return slices.ContainsFunc(senses[a], func(x [2]int) bool {
		return slices.ContainsFunc(senses[b], func(y [2]int) bool { return x[0] == y[0] && x[1] != y[1] })
	})
}

func set(words string) map[string]bool {
	all := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		all[word] = true
	}
	return all
}
