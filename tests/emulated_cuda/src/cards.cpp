#include "cards.h"

#include <algorithm>
#include <sstream>

#include "settings.h"
#include "status.h"

namespace {

constexpr Card TABLE[] = {
    {"K80", "Emulated Tesla K80", 37, 13, 114688, 16, 2048, 1572864, 12},
    {"V100", "Emulated Tesla V100-SXM2-16GB", 70, 80, 98304, 32, 2048, 6291456, 16},
    {"A100", "Emulated NVIDIA A100-SXM4-40GB", 80, 108, 167936, 32, 2048, 41943040, 40},
    {"MIG", "Emulated NVIDIA A100-SXM4-40GB MIG 1g.5gb", 80, 14, 167936, 32, 2048, 5242880, 5},
    {"3090", "Emulated NVIDIA GeForce RTX 3090", 86, 82, 102400, 16, 1536, 6291456, 24},
    {"H100", "Emulated NVIDIA H100 80GB HBM3", 90, 132, 233472, 32, 2048, 52428800, 80},
};

std::vector<std::string> split(const char *list) {
    std::vector<std::string> words;
    std::istringstream stream(list);
    for (std::string word; std::getline(stream, word, ',');) words.push_back(word);
    return words;
}

}  // namespace

const std::vector<Card> &installed_cards() {
    static const auto &cards = *new auto([] {
        std::vector<Card> found;
        for (const std::string &key : split(settings().cards)) {
            const Card *card = std::ranges::find(TABLE, key, &Card::key);
            if (card == std::end(TABLE)) throw Error{NO_DEVICE, "EMULATED_CUDA_CARDS: there is no card called " + key};
            found.push_back(*card);
        }
        return found;
    }());
    return cards;
}

const std::vector<int> &visible_cards() {
    static const auto &indices = *new auto([] {
        const char *listed = getenv("CUDA_VISIBLE_DEVICES");
        std::vector<int> found;
        for (size_t index = 0; !listed && index < installed_cards().size(); index++) found.push_back(index);
        // The list ends at the first entry that is not a card.
        for (const std::string &entry : split(listed ? listed : "")) {
            if (!isdigit(entry[0]) || stoul(entry) >= installed_cards().size()) break;
            found.push_back(stoi(entry));
        }
        return found;
    }());
    return indices;
}
